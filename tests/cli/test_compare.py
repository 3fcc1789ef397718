"""`trivet compare`."""

import numpy as np
import onnx
import pytest

from trivet.cli.compare.pair import Pair

BRANCHED = """(float[4] x, bool c) => (float[4] y) {
    a = Mul(x, w)
    [choose] y = If(c) <
        then_branch = t () => (float[4] p) { b = Add(a, w) [root] p = Sqrt(b) },
        else_branch = e () => (float[4] q) { q = Neg(a) }>
}"""


@pytest.fixture
def skew(monkeypatch):
    """Gives the reference a fault: it runs one operator as another, in branches too."""

    def install(wrong, instead):
        run = Pair._trivet

        def skewed(self, model, feeds, settings):
            if settings.target == "reference":
                data = model.SerializeToString().replace(wrong, instead)
                model = onnx.load_from_string(data)
            return run(self, model, feeds, settings)

        monkeypatch.setattr(Pair, "_trivet", skewed)

    return install


@pytest.fixture
def branched(save):
    path = save(BRANCHED, w=np.float32([1, 2, 3, 4]))
    onnx.save(onnx.load(path), path, save_as_external_data=True, size_threshold=0)
    np.savez("x.npz", x=np.ones(4, np.float32), c=True)
    return path, "-i", "x.npz"


@pytest.mark.parametrize("peer", ["reference", "onnxruntime"])
def test_engines_agree_on_a_model_with_external_data(cli, branched, peer):
    report = cli("compare", *branched, "--against", peer, "--json").json
    assert (report["agree"], report["first"], report["compared"]) == (True, None, 2)


def test_the_node_is_found_inside_a_branch(cli, branched, skew):
    skew(b"Sqrt", b"Relu")
    outcome = cli("compare", *branched, "--json")
    first = outcome.json["first"]
    assert (outcome.status, first["node"], first["own"]) == (0, "choose/then_branch/root", True)
    assert first["outputs"][0]["largest"] == pytest.approx(8 - 8**0.5)
    assert "so the difference is this node's own" in cli("compare", *branched).out
    assert cli("compare", *branched, "--rtol", "0.9", "--json").json["agree"]


def test_a_node_that_only_magnifies_is_told_apart(cli, save, skew):
    skew(b"Add", b"Sub")
    graph = "(float[4] x) => (float[4] y) { a = Add(x, tiny) b = Sub(a, x) y = Neg(b) }"
    first = cli("compare", save(graph, tiny=np.float32(1e-5)), "--json").json["first"]
    assert (first["node"], first["inputs_equal"], first["own"]) == ("Sub#1", False, False)


def test_a_peer_that_refuses_the_model_is_an_error(cli, save):
    path = save("(bfloat16[2] x) => (float[2] y) { y = Cast<to = 1>(x) }")
    outcome = cli("compare", path, "--against", "onnxruntime")
    assert outcome.failed_with("onnxruntime could not run this model")
