"""A model goes to another process as its source and settings."""

import multiprocessing
import pickle

import numpy as np
import onnx
import pytest
from cached_models import checked, feeds, lookup, saved, table

import trivet
from trivet.runtime.cache import edition

ROWS = 20_000


def copied(item):
    return pickle.loads(pickle.dumps(item))


@pytest.mark.usefixtures("cache_folder")
def test_a_spawned_process_runs_it_and_compiles_nothing(tmp_path):
    path, given = saved(tmp_path / "m.onnx"), feeds()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for source in path, path.read_bytes(), lookup():
            model = trivet.load(source, compile=source is path)
            np.testing.assert_array_equal(pool.apply(model.run, [given])["y"], table() + 1)
        session = trivet.InferenceSession(path.read_bytes(), compile=False)
        np.testing.assert_array_equal(pool.apply(session.run, [None, given]), [table() + 1])


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_it_keeps_its_settings_and_external_data(tmp_path, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    onnx.save(lookup(), "m.onnx", save_as_external_data=True, location="data")
    model = trivet.load("m.onnx", target=target, memory_limit=10**6)
    monkeypatch.chdir("/")
    checked(copy := copied(model))
    assert (copy.fingerprint, copy.explain().target) == (model.fingerprint, target)
    with pytest.raises(trivet.ResourceError, match="memory_limit"):
        copy.run({"i": np.zeros(ROWS, np.int64), "b": table(rows=ROWS)})


def test_only_threads_that_were_given_go_along(monkeypatch):
    monkeypatch.setenv("TRIVET_THREADS", "3")
    models = [trivet.load(lookup(), target="reference", threads=given) for given in (None, 2)]
    monkeypatch.setenv("TRIVET_THREADS", "1")
    assert [copied(model)._settings.threads for model in models] == [1, 2]


def test_a_large_file_goes_by_its_path_until_that_is_gone(tmp_path):
    model = trivet.load(path := saved(tmp_path / "m.onnx", rows=ROWS), target="reference")
    assert len(pickle.dumps(model)) < 2000
    checked(copied(model), rows=ROWS)
    saved(tmp_path / "other", seed=1).replace(path)
    checked(copied(model), rows=ROWS)


def test_a_pickle_never_becomes_another_model(tmp_path, cache_folder, monkeypatch):
    pickled = pickle.dumps(trivet.load(path := saved(tmp_path / "m.onnx", rows=ROWS)))
    saved(path, seed=1, rows=ROWS)
    assert checked(pickle.loads(pickled), rows=ROWS) == 0
    monkeypatch.setenv("TRIVET_CACHE", "off")
    with pytest.raises(trivet.ModelError, match="changed"):
        pickle.loads(pickled)


def test_a_pickle_from_before_an_upgrade_is_compiled_anew(cache_folder, monkeypatch):
    pickled = pickle.dumps(trivet.load(lookup()))
    monkeypatch.setattr(edition, "IMPORTED", "newer")
    monkeypatch.setattr(edition, "edition", lambda: "newer")
    assert [checked(pickle.loads(pickled)) for _ in range(2)] == [1, 0]


def test_a_model_from_memory_needs_no_cache_to_be_unpickled(cache_folder, monkeypatch):
    session = trivet.InferenceSession(content := lookup(rows=ROWS).SerializeToString())
    assert list(cache_folder.glob("*.source.*")) and session._model_bytes == content
    pickled = pickle.dumps(session)
    for file in cache_folder.iterdir():
        file.unlink()
    (found,) = pickle.loads(pickled).run(None, feeds(ROWS))
    np.testing.assert_array_equal(found, table(rows=ROWS) + 1)
