"""Wrong inputs are refused with the fix, and odd arrays of the right kind just work."""

from functools import cache

import numpy as np
import pytest
from onnx_models import POSITIONS, VOCABULARY, encoder, normal, parse, tokens

import trivet

GOOD = tokens(6, 30)
pytestmark = pytest.mark.parametrize("target", ["cpu", "reference"])


@cache
def loaded(target, sliced_positions=True):
    model = trivet.load(encoder(sliced_positions), target=target, threads=3)
    return model, model.run(GOOD)["hidden"]


@cache
def doubler(target):
    return trivet.load(parse("(float[n,m] x) => (float[n,m] y) { y = Add(x, x) }"), target=target)


def with_token(token, at):
    ids = GOOD["ids"].copy()
    ids[at] = token
    return GOOD | {"ids": ids}


def assert_refused(model, expected, feeds, message):
    with pytest.raises(trivet.InputError, match=message) as caught:
        model.run(feeds)
    assert "\nFix: " in str(caught.value)
    np.testing.assert_array_equal(model.run(GOOD)["hidden"], expected)
    assert model.compilations <= 1


WRONG = {
    "misspelt": ({"idz": GOOD["ids"], "mask": GOOD["mask"]}, "did you mean 'ids'"),
    "missing": ({"ids": GOOD["ids"]}, "needs 'mask'"),
    "extra": (GOOD | {"types": GOOD["ids"]}, "no input 'types'"),
    "unnamed": (list(GOOD.values()), "keys 'ids', 'mask'"),
    "int32": (GOOD | {"ids": np.int32(GOOD["ids"])}, "'ids' has dtype int32, but must be int64"),
    "fractions": (GOOD | {"ids": [[0.5]]}, "'ids' has dtype float64"),
    "text": (GOOD | {"ids": np.array([["a"]], "T")}, "'ids' has dtype"),
    "none": (GOOD | {"mask": None}, "'mask' has dtype object"),
    "ragged": (GOOD | {"ids": [[1, 2], [3]]}, "'ids' is not an array"),
    "unbatched": (GOOD | {"ids": GOOD["ids"][0]}, r"(?s)'ids' has shape \(30,\).*x\[None\]"),
    "lengths": (GOOD | {"mask": GOOD["mask"][:, :9]}, "'mask'.*axis 1 must equal axis 1 of 'ids'"),
    "batches": (GOOD | {"mask": GOOD["mask"][:2]}, "'mask'.*axis 0 must equal axis 0 of 'ids'"),
    "first token": (with_token(VOCABULARY, (0, 0)), f"index {VOCABULARY} from input 'ids'"),
    "last token": (with_token(2**62, (-1, -1)), f"index {2**62} from input 'ids'"),
    "negative tokens": (with_token(-VOCABULARY - 1, ...), f"index {-VOCABULARY - 1} from input"),
    "lowest token": (with_token(-(2**63), (3, 3)), "from input 'ids'"),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_call_is_refused_and_the_next_one_works(target, case):
    assert_refused(*loaded(target), *WRONG[case])


@pytest.mark.parametrize(
    ("sliced", "message"),
    [(True, f"'ids'.*axis 1 must be at most {POSITIONS}"), (False, "axis 1 of input 'ids'")],
)
def test_a_length_past_the_position_table_names_the_axis(target, sliced, message):
    assert_refused(*loaded(target, sliced), tokens(2, POSITIONS + 1), message)


def test_an_index_is_checked_on_every_thread(target):
    graph = "(float[9,64] table, int64[n] ids) => (float[n,64] y) { y = Gather(table, ids) }"
    model, table = trivet.load(parse(graph), target=target, threads=3), normal(9, 64)
    for position in (0, 9_999, 19_999):
        ids = np.arange(20_000) % 18 - 9
        np.testing.assert_array_equal(model.run({"table": table, "ids": ids})["y"], table[ids])
        ids[position] = 9
        with pytest.raises(trivet.InputError, match="index 9 from input 'ids'"):
            model.run({"table": table, "ids": ids})


def test_a_scatter_blames_its_indices_and_not_its_updates(target):
    graph = "(float[3] x, int64[1,1] ids, float[1] new) => (float[3] y) {y = ScatterND(x,ids,new)}"
    with pytest.raises(trivet.InputError, match="index 3 from input 'ids'"):
        trivet.load(parse(graph), target=target).run({"x": normal(3), "ids": [[3]], "new": [1.0]})


def test_a_fixed_axis_is_held_to_its_size(target):
    model = trivet.load(parse("(float[n,3] x) => (float[n,3] y) { y = Neg(x) }"), target=target)
    with pytest.raises(
        trivet.InputError, match=r"'x' has shape \(2, 4\), but its axis 1 must be 3"
    ):
        model.run({"x": normal(2, 4)})


LAYOUTS = {
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "column-major": np.asfortranarray,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "subclass": lambda x: x.view(np.recarray),
    "list": np.ndarray.tolist,
    "buffer": memoryview,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_in_memory_works(target, layout):
    x = normal(5, 33)
    found = doubler(target).run({"x": LAYOUTS[layout](x)})["y"]
    np.testing.assert_array_equal(found, x + x, strict=True)


def test_an_input_too_large_to_copy_is_a_resource_error(target):
    with pytest.raises(trivet.ResourceError, match="'x'"):
        doubler(target).run({"x": np.broadcast_to(np.float32(1), (2**29, 2**29))})
