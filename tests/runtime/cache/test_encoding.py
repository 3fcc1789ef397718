"""Plain data comes back as it was, and nothing else can be stored or named."""

import json
import os

import ml_dtypes
import numpy as np
import pytest

from trivet.runtime.cache.decoding import decode
from trivet.runtime.cache.encoding import encode
from trivet.runtime.executable import Port, TensorSpec
from trivet.runtime.host import text


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, -0.0, float("nan"), "a\n\udc80", b"\n\xff", b""],
        {(1, "a"): frozenset({3}), "tuple": [(), {}]},
        (Port(1, (2, 3)), TensorSpec("x", np.dtype(object), None), text.join),
        [np.array(3), np.zeros((0, 2), bool), np.array([[1.5]], ml_dtypes.float8_e5m2)],
    ],
)
def test_plain_data_comes_back(value):
    assert repr(decode(encode(value))) == repr(value)


@pytest.mark.parametrize("value", [lambda: 0, os.getenv, object(), np.array([None]), {1}])
def test_nothing_else_is_stored(value):
    with pytest.raises(ValueError, match="cannot be stored"):
        encode(value)


@pytest.mark.parametrize(
    "tagged",
    [
        {"function": ["os.getpid"]},
        {"function": ["native.allocate"]},
        {"function": ["host.extras.importlib"]},
        {"function": ["host.text.Objects"]},
        {"host.text.join": []},
        {"executable.dataclass": []},
    ],
    ids=str,
)
def test_nothing_else_can_be_named(tagged):
    with pytest.raises(ValueError, match="cannot be stored"):
        decode(json.dumps(tagged).encode())
