"""`trivet run`, with its files and its seeded inputs."""

import hashlib
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

X = np.arange(6, dtype=np.float32).reshape(2, 3)
NEGATE = "(float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }"


def input_shapes(outcome):
    assert outcome.status == 0, outcome.err
    return [x["shape"] for x in outcome.json["inputs"]]


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_reads_inputs_and_writes_outputs(cli, add, target):
    np.save("a=1.npy", X)
    np.savez("b=1.npz", b=X)
    outcome = cli("run", add, "-i", "a=a=1.npy", "-i", "b=1.npz", "-o", "y", "--target", target)
    digest = hashlib.sha256((X + X).tobytes()).hexdigest()[:16]
    assert outcome.out.splitlines()[1] == f"y       float32  [2, 3]  {digest}"
    assert not outcome.err
    np.testing.assert_array_equal(np.load("y")["y"], X + X)


@pytest.mark.parametrize("name", ["file", "allow_pickle", "/layer.0/out:0"])
def test_outputs_keep_awkward_names(cli, save, name):
    np.save("x.npy", X)
    assert cli("run", save(NEGATE, output=name), "-i", "x.npy", "-o", "y.npz").status == 0
    np.testing.assert_array_equal(np.load("y.npz")[name], -X)


def test_narrow_floats_pass_through_files(cli, save):
    x = X.astype(ml_dtypes.bfloat16)
    np.save("x.npy", x)
    cli("run", save(NEGATE.replace("float", "bfloat16")), "-i", "x.npy", "-o", "y.npz")
    assert np.load("y.npz")["y"].tobytes() == (-x).tobytes()


def test_outputs_that_cannot_be_saved(cli, save):
    assert cli("run", save(NEGATE), "-o", "absent/y.npz").failed_with("cannot be written")
    assert cli("run", save(NEGATE, output="a\0b"), "-o", "y.npz").failed_with("cannot keep")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-i a=absent.npy", "No such file"),
        ("-i a=.", "Is a directory"),
        ("-i a=cut.npy", "'cut.npy' cannot be read"),
        ("-i cut.npz", "'cut.npz' cannot be read"),
        ("-i a=pickle.npy", "not an .npy or .npz file"),
        ("-i a=objects.npy", "pickled objects"),
        ("-i x.npy", "-i NAME=x.npy"),
        ("-i a=both.npz", "names its own arrays"),
        ("-i a=x.npy", "needs 'b'"),
        ("-i both.npz -i a=x.npy", "given twice"),
        ("-i both.npz -i c=x.npy", "no input 'c'"),
        ("--shape c=1", "no input 'c'"),
        ("--shape a=3", "must have 2 axes"),
        ("--shape a=2,3 --shape b=5,3", "must equal"),
        ("--shape a=99999999999999999999,3", "would not fit"),
        ("--shape a=1000,3 --memory-limit 1K", "memory_limit is 1,024"),
        ("--isa abacus", "no instruction set"),
    ],
)
def test_wrong_inputs_name_their_cause(cli, add, line, cause):
    np.save("x.npy", X)
    np.save("objects.npy", np.array([{}]))
    np.savez("both.npz", a=X, b=X)
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    Path("cut.npz").write_bytes(Path("both.npz").read_bytes()[:-40])
    Path("pickle.npy").write_bytes(pickle.dumps(X))
    assert cli("run", add, *line.split()).failed_with(cause)


def test_seeded_inputs_are_announced_and_repeat(cli, add):
    first, second = (cli("run", add, "--json", "--threads", n) for n in "12")
    assert "seeded inputs" in first.err
    assert first.json["seeded"]
    assert first.json == second.json


@pytest.mark.parametrize("given", ["a=5,3", "b=5,3"])
def test_axes_that_must_be_equal_follow_a_given_shape(cli, add, given):
    assert input_shapes(cli("run", add, "--json", "--shape", given)) == [[5, 3], [5, 3]]


def test_seeded_tokens_fit_small_tables_and_none_is_masked(cli, save):
    graph = """(int64[b, n] attention_mask, int64[b, n] ids, int64[b, n] token_type_ids)
        => (int64[b, n] mask, float[b, n] y) {
            mask = Identity(attention_mask)
            w = Gather(words, ids)
            t = Gather(types, token_type_ids)
            y = Add(w, t)
        }"""
    path = save(graph, words=X[0], types=X[0, :1])
    assert input_shapes(cli("run", path, "--json", "-o", "y.npz")) == [[1, 128]] * 3
    assert np.load("y.npz")["mask"].all()


@pytest.mark.parametrize(("window", "side"), [(7, 224), (300, 512)])
def test_seeded_images_are_big_enough(cli, save, window, side):
    graph = "(float[n, c, h, w] x) => (float[n, 1, p, q] y) { y = Conv<strides=[300, 300]>(x, k) }"
    path = save(graph, k=np.ones((1, 1, window, window), np.float32))
    assert input_shapes(cli("run", path, "--json")) == [[1, 1, side, side]]
