"""trivet behind the interface of `onnx.backend.base`. The module itself is the backend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from trivet.api.loading import frontend, load
from trivet.api.model import Model
from trivet.errors import InputError, ModelError, ResourceError, UnsupportedError
from trivet.ir.graph import NeedsCall
from trivet.ir.sizes import Sizes

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_SETTINGS = ("threads", "target", "isa", "memory_limit")


class PreparedModel(BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = namedtupledict("Outputs", [spec.name for spec in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or one array. Index the result either way."""
        names = [spec.name for spec in self.model.inputs]
        results = self.model.run(_named(names, inputs), timeout=kwargs.get("timeout"))
        return self._outputs(*results.values())


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether the model is valid and has only what trivet can run. It generates no code."""
    try:
        frontend(model)(Sizes())
    except NeedsCall:
        pass
    except (ModelError, UnsupportedError):
        return False
    return supports_device(device)


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
    """Takes the keywords of `trivet.load`, and ignores others, which test runners pass."""
    if not supports_device(device):
        raise ResourceError(f"there is no device {device!r}.\nFix: use 'CPU'.")
    return PreparedModel(load(model, **{key: kwargs[key] for key in _SETTINGS if key in kwargs}))


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs, **kwargs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Takes a value for each input that the node names. `opset_version` defaults to the last."""
    from trivet.frontends.onnx.excerpts import declared_as

    feeds = _named([name for name in node.input if name], inputs)
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph(
        [node], "node", list(map(declared_as, feeds, feeds.values())), outputs
    )
    domain = "" if node.domain == "ai.onnx" else node.domain
    newest = onnx.defs.C.schema_version_map().get(domain, (1, 1))[1]
    opsets = {"": onnx.defs.onnx_opset_version(), domain: kwargs.get("opset_version", newest)}
    imports = list(map(helper.make_opsetid, opsets, opsets.values()))
    return run_model(helper.make_model(graph, opset_imports=imports), feeds, device, **kwargs)


def _named(names: Sequence[str], inputs: Any) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(listed) > len(names):
        raise InputError(
            f"the call has {len(listed)} inputs, but there are only {list(names)}.\n"
            f"Fix: pass one value for each, in that order."
        )
    return dict(zip(names, listed, strict=False))
