"""Large weights stay in the model's bytes, and protobuf parses only the rest."""

import numpy as np
import onnx
import pytest
from cached_models import compilations, lookup, table
from onnx import numpy_helper

import trivet
from trivet.frontends.onnx import wire


def test_only_the_raw_data_of_large_initializers_is_taken_out():
    model = lookup()
    model.graph.initializer.insert(0, numpy_helper.from_array(np.arange(3), "small"))
    content = model.SerializeToString()
    rest, (small, large) = wire.without_weights(memoryview(content))
    assert small is None and content[slice(*large)] == table().tobytes()
    model.graph.initializer[1].ClearField("raw_data")
    assert onnx.load_from_string(rest) == model


def test_a_model_too_large_for_protobuf_is_written_a_weight_at_a_time():
    content = wire.serialized_in_parts(lookup())
    assert onnx.load_from_string(content) == lookup()
    compilations(content, target="reference")


def test_the_fingerprint_has_the_weights_and_not_their_place():
    moved = lookup()
    moved.graph.node[0].name = "a name that moves all after it"
    same, also, other = (trivet.load(x, target="reference") for x in (lookup(), moved, lookup(1)))
    assert same.fingerprint == also.fingerprint != other.fingerprint


def test_large_weights_are_judged_as_small_ones_are():
    model = lookup()
    with pytest.raises(trivet.ModelError, match="cut short"):
        trivet.load(model.SerializeToString()[:20_000])
    model.graph.initializer[0].dims[0] = 127
    with pytest.raises(trivet.ModelError, match="has 32,768 bytes"):
        trivet.load(model)
