"""Ops that change the type of each element."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trivet.ir import dims, dtypes
from trivet.ir.builder import current, emit
from trivet.ir.dims import Dim
from trivet.ir.dtypes import BOOL, Array, DType, Specials
from trivet.ir.graph import InvalidNode, Node, Role, Tangents, TensorType, Value
from trivet.ir.indices import Index
from trivet.kir import narrow, semantics
from trivet.kir.nodes import Expr
from trivet.ops.contract import Lowered, Site


class _Retyping(Lowered):
    role = Role.ELEMENTWISE
    folds = True

    def __call__(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype is dtype else emit(self, x, dtype=dtype)

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        return self(node.inputs[0], node["dtype"])


class Convert(_Retyping):
    def infer(self, x: TensorType, *, dtype: DType) -> TensorType:
        return TensorType(dtype, x.shape)

    def evaluate(self, x: Array, *, dtype: DType) -> Array:
        x = widened(x)
        if not dtype.is_narrow:
            return semantics.cast(x, dtype)
        if dtype.is_integer:
            whole = semantics.cast(x, dtypes.i32).astype(np.uint8)
            return np.asarray(whole & ((1 << dtype.bits) - 1)).view(dtype.numpy)
        x = x if x.dtype == np.float32 else _rounded_to_odd(x)
        if dtype is dtypes.f8e8m0:  # ml_dtypes rounds f32's subnormals up, and not to nearest
            x = np.where((x > 0) & (x < 1.5 * dtype.lowest), dtype.lowest, x)
        elif dtype.specials is Specials.NONE:
            x = np.where(np.isnan(x), 0, x)
        return x.astype(dtype.numpy)

    def evaluate_dims(self, x: Array, *, dtype: DType) -> Array | None:
        if not dtype.is_signed or dtype.bits < 32:
            return None
        most = int(dtype.highest)
        fits = (current().decide(dims.maximum(n, -n), most, usually=True) for n in x.flat)
        return x if dtype.bits == 64 or all(fits) else None

    def lower(self, site: Site, node: Node, index: Index) -> Expr:
        x, dtype = site.read(node.inputs[0], index), node.output.dtype
        return narrow.rounded(site.k, x, dtype) if dtype.is_narrow else x.cast(dtype)

    def tangent(self, node: Node, tangents: Tangents) -> Value | None:
        """Types that have no arithmetic are steps of a quantizer, and so are flat."""
        (change,), dtype = tangents, node["dtype"]
        return self(change, dtype) if change and dtype in dtypes.FLOAT else None

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        return [self(cotangent, node.inputs[0].dtype)]


class Bitcast(_Retyping):
    """The same bits as another type. Any bits but zeros make a true bool."""

    def infer(self, x: TensorType, *, dtype: DType) -> TensorType:
        if x.dtype.bits != dtype.bits:
            raise InvalidNode(f"{x.dtype} has {x.dtype.bits} bits, but {dtype} has {dtype.bits}")
        return TensorType(dtype, x.shape)

    def evaluate(self, x: Array, *, dtype: DType) -> Array:
        return np.asarray(x.view(np.uint8) != 0) if dtype in BOOL else x.view(dtype.numpy)

    def lower(self, site: Site, node: Node, index: Index) -> Expr:
        (x,), dtype = node.inputs, node.output.dtype
        bits = site.read(x, index)
        if x.dtype.is_narrow:
            bits = narrow.narrow(site.k, bits, x.dtype)
        bits = bits.cast(dtypes.u8) if x.dtype in BOOL else bits
        if dtype.is_narrow:
            return narrow.widen(site.k, bits.bitcast(dtype.stored), dtype)
        return bits.differs(0) if dtype in BOOL else bits.bitcast(dtype)


def widened(x: Array) -> Array:
    """An array in its dtype's `computed` type."""
    return x.astype(dtypes.from_numpy(x.dtype).computed.numpy, copy=False)


def _rounded_to_odd(x: Array) -> Array:
    """As f32, in such a way that rounding again to fewer bits is one rounding in all."""
    if x.dtype.kind in "iu" and x.itemsize == 8:
        low = x & 0x7FF  # f64 cannot hold these bits of a large number, so they become one
        large = np.abs(x.astype(np.float64)) >= 2.0**53
        x = np.where(large & (low != 0), (x - low) | 0x800, x)
    wide = x.astype(np.float64)
    rounded = wide.astype(np.float32)
    return semantics.round_to_odd(rounded, wide - rounded)


convert = Convert("convert")
bitcast = Bitcast("bitcast")
