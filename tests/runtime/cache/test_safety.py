"""Nothing that befalls the cache folder stops a model or changes its answers."""

import os
import resource
import shutil
import signal
import stat
import time

import pytest
from cached_models import checked, compilations, forked, lookup, result

import trivet
from trivet.runtime.cache import blocks, digests, upkeep, writing
from trivet.runtime.cache.folder import Folder, chosen_folder

pytestmark = pytest.mark.usefixtures("cache_folder")
MODEL = lookup().SerializeToString()
DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "longer": lambda content: content + b"\0",
    "first bit": lambda content: flipped(content, 0),
    "middle bit": lambda content: flipped(content, len(content) // 2),
    "last bit": lambda content: flipped(content, len(content) - 1),
}


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 64]) + content[position + 1 :]


def kinds(folder):
    return sorted(item.kind for item in upkeep.items(Folder(folder)))


@pytest.mark.parametrize("kind", ["outline", "usual", "special", "weights"])
def test_a_damaged_file_is_made_again(cache_folder, kind):
    compilations(MODEL, unusual=True)
    (file,) = cache_folder.glob(f"*.{kind}.trivet")
    whole = file.read_bytes()
    for damage in DAMAGE.values():
        file.write_bytes(damage(whole))
        with pytest.raises(trivet.ResourceError, match="compile is False"):
            compilations(MODEL, unusual=True, compile=False)
    assert compilations(MODEL, unusual=True) == (kind != "outline")
    assert compilations(MODEL, unusual=True, compile=False) == 0


def test_a_file_is_good_only_under_its_own_name(cache_folder):
    compilations(MODEL)
    ours = sorted(cache_folder.glob("*.[uw]*.trivet"), key=lambda file: file.suffixes[-2])
    compilations(lookup(seed=1), seed=1)
    theirs = set(cache_folder.glob("*.[uw]*.trivet")) - set(ours)
    for own, other in zip(ours, sorted(theirs, key=lambda x: x.suffixes[-2]), strict=True):
        shutil.copy(other, own)
        assert compilations(MODEL) == 1


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_what_is_no_file_is_passed_over(cache_folder, make):
    compilations(MODEL)
    for file in [*cache_folder.iterdir()]:
        file.unlink()
        make(file)
    assert compilations(MODEL) == 1


def test_large_weights_are_checked_once_for_each_change_and_boot(cache_folder, monkeypatch):
    model, checks, hashed = lookup(rows=20_000), [], blocks._hashed
    monkeypatch.setattr(digests, "SETTLED", 0)
    monkeypatch.setattr(blocks, "_hashed", lambda block: checks.append(1) or hashed(block))
    assert [compilations(model, rows=20_000) for _ in range(3)] == [1, 0, 0] and len(checks) == 1
    monkeypatch.setattr(blocks, "_boot", lambda: b"another")
    assert [compilations(model, rows=20_000) for _ in range(2)] == [0, 0] and len(checks) == 2
    (file,) = cache_folder.glob("*.weights.trivet")
    before = file.stat()
    file.write_bytes(flipped(file.read_bytes(), 1_000_003))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compilations(model, rows=20_000) == 1


def test_processes_that_start_together_compile_once():
    compilations(lookup(seed=1), seed=1)
    processes = [forked(lambda: compilations(MODEL, unusual=True)) for _ in range(4)]
    assert sum(map(result, processes)) == 2


@pytest.mark.parametrize("writes", [0, 1, 2])
def test_a_kill_while_writing_leaves_no_lock_and_no_litter(cache_folder, monkeypatch, writes):
    def dying():
        left, write = iter(range(writes)), writing.Draft.write

        def write_half(draft, data):
            if next(left, None) is None:
                write(draft, data[: len(data) // 2])
                os.kill(os.getpid(), signal.SIGKILL)
            write(draft, data)

        writing.Draft.write = write_half
        return compilations(MODEL)

    (process := forked(dying)).join()
    assert process.exitcode == -signal.SIGKILL and "partial" in kinds(cache_folder)
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited for a lock"))
    assert compilations(MODEL) == 1
    assert kinds(cache_folder) == ["lock", "outline", "usual", "weights"]


def test_a_stopped_process_is_not_waited_for_forever(monkeypatch):
    def stopping():
        writing.Draft.write = lambda *_: os.kill(os.getpid(), signal.SIGSTOP)
        return compilations(MODEL)

    process = forked(stopping)
    try:
        os.waitpid(process.pid, os.WUNTRACED)
        monkeypatch.setattr(writing, "PATIENCE", 0.05)
        assert compilations(MODEL) == 1
    finally:
        process.kill()


def test_a_draft_that_is_being_written_is_left_alone(cache_folder):
    with writing.Draft(folder := Folder(cache_folder)) as draft:
        draft.write(b"half")
        upkeep.trim(folder)
        assert upkeep.clear(folder) == [] and kinds(cache_folder) == ["partial"]


@pytest.mark.parametrize("room", [0, 4096, 20_000])
def test_a_full_disk_only_costs_the_next_start(cache_folder, room):
    def cramped():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        return compilations(MODEL, unusual=True)

    assert result(forked(cramped)) == 2
    assert set(kinds(cache_folder)) <= {"lock", "outline"}


def test_a_read_only_folder_is_used_and_left_as_it_is(cache_folder, monkeypatch):
    compilations(model := lookup(rows=20_000), rows=20_000)
    for file in cache_folder.iterdir():
        os.utime(file, (1, 1))
    cache_folder.chmod(0o555)
    monkeypatch.setattr(digests, "SETTLED", 0)
    monkeypatch.setenv("TRIVET_CACHE_SIZE", "1K")
    before = kinds(cache_folder)
    assert compilations(model, rows=20_000) == 0
    assert compilations(model, rows=20_000, unusual=True) == 1
    assert kinds(cache_folder) == before
    assert {file.stat().st_mtime for file in cache_folder.iterdir()} == {1}


@pytest.mark.parametrize(("name", "reason"), [("file", "is a file"), ("file/x", "Not a directory")])
def test_a_folder_that_cannot_be_made_is_warned_of_once(
    tmp_path, monkeypatch, caplog, name, reason
):
    (tmp_path / "file").write_text("mine")
    monkeypatch.setenv("TRIVET_CACHE", str(tmp_path / name))
    assert compilations(MODEL, unusual=True) == 2
    (record,) = caplog.records
    assert reason in record.getMessage()


def test_a_model_outlives_its_cache(cache_folder):
    model = trivet.load(lookup(rows=20_000))
    shutil.rmtree(cache_folder)
    assert checked(model, rows=20_000, unusual=True) == 2


def test_the_models_used_longest_ago_make_way(cache_folder, monkeypatch):
    def size():
        return sum(file.stat().st_size for file in cache_folder.glob("*.*.trivet"))

    compilations(MODEL)
    monkeypatch.setenv("TRIVET_CACHE_SIZE", str(limit := size() * 5 // 2))
    (cache_folder / "theirs.trivet").write_bytes(bytes(limit))
    compilations(lookup(seed=1), seed=1)
    for file in cache_folder.iterdir():
        os.utime(file, (1, 1))
    assert compilations(MODEL) == 0
    compilations(lookup(seed=2), seed=2)
    assert size() <= limit and (cache_folder / "theirs.trivet").exists()
    assert [compilations(lookup(seed), seed) for seed in (0, 2, 1)] == [0, 0, 1]


def test_old_variants_make_way_with_their_constants_and_leave_the_weights(tmp_path, monkeypatch):
    folder, key = Folder(tmp_path), "a" * 32
    names = [
        "all.weights",
        "avx2.usual",
        "old.weights",
        "old.special",
        "new.weights",
        "new.special",
    ]
    for age, name in enumerate(names):
        writing.write(folder, f"{key}.{name}", bytes(100 - age))
        os.utime(folder.file(f"{key}.{name}"), (age, age))
    monkeypatch.setattr(upkeep, "MOST_FILES", 4)
    upkeep.trim(folder)
    assert folder.names() == sorted(f"{key}.{name}" for name in names if "old" not in name)


def test_a_model_above_the_limit_pushes_no_other_out(monkeypatch):
    monkeypatch.setenv("TRIVET_CACHE_SIZE", "1M")
    assert [compilations(MODEL), compilations(lookup(rows=5000), rows=5000)] == [1, 1]
    assert compilations(MODEL) == 0


def test_no_one_else_may_write_code_into_it(cache_folder):
    mask = os.umask(0)
    try:
        compilations(MODEL)
    finally:
        os.umask(mask)
    assert stat.S_IMODE(cache_folder.stat().st_mode) == 0o700
    assert not any(file.stat().st_mode & 0o022 for file in cache_folder.iterdir())


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_strangers_file_counts_only_in_the_strangers_folder(cache_folder):
    compilations(MODEL)
    for file in cache_folder.iterdir():
        os.chown(file, 54321, -1)
    with pytest.raises(trivet.ResourceError):
        compilations(MODEL, compile=False)
    os.chown(cache_folder, 54321, -1)
    assert compilations(MODEL) == 0


def test_the_folder_follows_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("TRIVET_CACHE", " OFF")
    assert chosen_folder() is None
    monkeypatch.setenv("TRIVET_CACHE", "")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert chosen_folder().path == tmp_path / ".cache" / "trivet"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TRIVET_CACHE_SIZE", "1.5GiB")
    assert chosen_folder() == Folder(tmp_path / "trivet", 3 << 29)
    for size in "0", "-1", "lots", "1..G", "9" * 400:
        monkeypatch.setenv("TRIVET_CACHE_SIZE", size)
        with pytest.raises(trivet.ResourceError, match="TRIVET_CACHE_SIZE is"):
            chosen_folder()
