"""Asks a user's provider about a node, and holds its kernel to the node's types."""

from __future__ import annotations

import hashlib
import math
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trivet import ops
from trivet.errors import ModelError
from trivet.frontends.trace.extension_rules import Use
from trivet.ir import dims
from trivet.ir.dims import Dim, Symbol
from trivet.ir.dtypes import Array
from trivet.ir.graph import Graph, Node, Value, map_dims
from trivet.kernel.built import Kernel, body_of
from trivet.kernel.providers import Call, Provider
from trivet.kernel.running import device_name, run
from trivet.kir import semantics
from trivet.kir.lanes import serialized
from trivet.kir.nodes import Access
from trivet.plan.providers import IndexCheck, Lowering
from trivet.runtime.executable import TensorSpec
from trivet.targets import devices
from trivet.view.vocabulary import ENTRIES, MONOIDS


class Offer:
    """A provider's kernel for one node."""

    def __init__(self, provider: str, kernel: Kernel, target: str) -> None:
        self.provider, self._kernel, self._target = provider, kernel, target
        self.fingerprint = hashlib.sha256(f"{provider!r}\n{kernel}".encode()).hexdigest()

    def __repr__(self) -> str:
        return f"{self.provider!r} {self.fingerprint}"

    def evaluate(self, operands: Sequence[Array]) -> Array:
        names = (x.name for x in self._kernel.buffers if x.access == "read")
        given = dict(zip(names, map(np.asarray, operands), strict=True))
        (result,) = run(self._kernel, given, "interpreter").values()
        return result

    def lowering(self) -> Lowering:
        """The interpreter needs no tests of indices, and says more than they would."""
        body = body_of(self._kernel)
        kernel, checks = (body.ir, ()) if self._target == "interpreter" else body.checked
        buffers = sorted(kernel.buffers, key=lambda x: x.access is Access.WRITE)
        kernel = replace(kernel, buffers=tuple(buffers))
        failures = tuple(IndexCheck(0, x.statement.buffer.length) for x in checks)
        return Lowering(serialized(kernel) if self._target == "cpu" else kernel, failures)


def is_for(provider: Provider, node: Node) -> bool:
    if node.op is ops.extension:
        return isinstance(use := node["definition"], Use) and use.extension is provider.op
    return node.op.name in ENTRIES and ENTRIES[node.op.name].op == provider.op


def symbols_of(node: Node) -> frozenset[Symbol]:
    """Those that a kernel for the node has built in."""
    sizes = [size for x in node.inputs + node.outputs for size in x.shape]

    def note(size: Dim) -> Dim:
        sizes.append(size)
        return size

    map_dims(dict(node.attributes), note)
    return dims.symbols(*sizes)


def ask(provider: Provider, node: Node, sizes: Mapping[Symbol, int], target: str) -> Offer | str:
    """A string says why there is no kernel."""
    if reason := _obstacle(node, sizes):
        return reason
    op, sources = ENTRIES[node.op.name]
    found = {name: node[x] if isinstance(x, str) else x(node) for name, x in sources.items()}
    attributes = {name: _public(x, sizes) for name, x in found.items() if not isinstance(x, Graph)}
    inputs = tuple(_spec(f"in{n}", x, sizes) for n, x in enumerate(node.inputs))
    call = Call(op, attributes, inputs, _spec("out", node.output, sizes), target)
    if isinstance(answer := provider.build(call), str):
        return answer
    _check(f"provider {provider.name!r}, for node {node.origin!r},", answer, call)
    body_of(answer).validate(devices.named(device_name(target)).limits)
    return Offer(provider.name, answer, target)


def _obstacle(node: Node, sizes: Mapping[Symbol, int]) -> str | None:
    if len(node.outputs) != 1:
        return "the op has several results"
    if node.op is ops.extension and node["definition"].depth:
        return "vmap has added axes, and the extension does not say that it batches"
    if not symbols_of(node) <= sizes.keys():
        return "a size is not known until the model runs"
    for x in node.inputs + node.outputs:
        if x.dtype not in semantics.ANY:
            return f"a kernel's buffers cannot hold {x.dtype.numpy}"
        if not dims.evaluate(x.type.count, sizes):
            return "a tensor is empty"
    return None


def _public(attribute: Any, sizes: Mapping[Symbol, int]) -> Any:
    if isinstance(attribute, ops.Monoid):
        return MONOIDS[attribute.op]
    if isinstance(attribute, np.generic):
        return attribute.item()
    return map_dims(attribute, lambda size: dims.evaluate(size, sizes))


def _spec(name: str, value: Value, sizes: Mapping[Symbol, int]) -> TensorSpec:
    return TensorSpec(name, value.dtype.numpy, tuple(dims.evaluate(n, sizes) for n in value.shape))


def _count(spec: TensorSpec) -> int:
    return math.prod(map(int, spec.shape or ()))


def _check(who: str, answer: object, call: Call) -> None:
    if not isinstance(answer, Kernel):
        raise ModelError(
            f"{who} gives {reprlib.repr(answer)}.\n"
            f"Fix: return Builder.build(), or a string that says why there is no kernel."
        )
    specs = [*(("read", x) for x in call.inputs), ("write", call.output)]
    wanted = [f"{access} {x.dtype}[{_count(x)}]" for access, x in specs]
    buffers = sorted(answer.buffers, key=lambda x: x.access == "write")
    if (found := [f"{x.access} {x.dtype}[{x.length}]" for x in buffers]) != wanted:
        raise ModelError(
            f"{who} gives kernel {answer.name!r}, whose buffers are {', '.join(found)}.\n"
            f"Fix: declare {', '.join(wanted)}, or return a string that says why not."
        )
