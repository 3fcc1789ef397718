"""A holder runs a model on states that it checked once."""

import numpy as np
import pytest
from toy_graphs import FREE, Toy, floats

import trivet
from trivet.api.holding import Holder


def test_states_are_updated_in_place_and_other_inputs_still_checked():
    def step(x, total):
        return x * 2, total + 1

    model = Toy(step, floats(FREE), floats(3), states={1: 1}).model()
    holder = Holder(model, {"total": (total := np.zeros(3, np.float32))})
    for size in (2, 5, 2):
        x = np.arange(2 * size, dtype=np.float32)[::2]
        np.testing.assert_array_equal(holder.run(x)[0], 2 * x)
    assert total.tolist() == [3, 3, 3]
    with pytest.raises(trivet.InputError, match="dtype float64"):
        holder.run(np.zeros(2))
    with pytest.raises(trivet.InputError, match="updated in place"):
        Holder(model, {"total": np.zeros(6, np.float32)[::2]})
