"""Products with a stored `Matrix`, in which each row may choose its expert, and rows of one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from trivet.ir import dims, dtypes
from trivet.ir.builder import emit
from trivet.ir.constants import constant
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array, f32, i32
from trivet.ir.graph import InvalidNode, Node, Role, TensorType, Value
from trivet.ir.indices import Index
from trivet.kir.nodes import Expr
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops import elementwise, reductions, views
from trivet.ops.blocks import Record, to_blocks
from trivet.ops.broadcasting import broadcast_to
from trivet.ops.contract import Lowered, Site, check_dtype, check_shape
from trivet.ops.conversions import convert
from trivet.ops.indexing import IndexOutOfRange, gather, take
from trivet.ops.matrices import (
    BLOCK,
    PANEL,
    QUAD,
    QUADS,
    Matrix,
    dequantized,
    each_byte,
    fields,
)

Reader = Callable[[int, Dim], Expr]
"""One output's element of a plane, at a step."""


class Projection(Lowered):
    """Rows `[..., inputs]` times a matrix's planes. A coded matrix takes rows of `to_blocks`.

    With `chosen`, a last operand `[...]` names each row's expert.
    """

    role = Role.CONTRACTION

    def infer(
        self, x: TensorType, *others: TensorType, outputs: int, chosen: bool, bits: int, **_: Any
    ) -> TensorType:
        rows = x.shape[: -2 if bits else -1]
        check_dtype(self, frozenset({i32 if bits else f32}), x)
        check_shape(others[0].shape[2:3], (x.shape[-2] * bits if bits else x.shape[-1],), "weights")
        if chosen:
            check_shape(others[-1].shape, rows, "the choices")
        elif others[0].shape[0] != 1:
            raise InvalidNode("the weights have several experts, but no row chooses one")
        return TensorType(f32, (*rows, outputs))

    def evaluate(
        self, x: Array, *others: Array, outputs: int, chosen: bool, bits: int, **coding: int
    ) -> Array:
        weights = dequantized(others[: len(others) - chosen], bits, **coding)[:, :outputs]
        if bits:
            steps = np.ascontiguousarray(x[..., :QUADS]).view(np.int8)
            x = (steps * x[..., Record.SCALE, None].view(np.float32)).reshape(*x.shape[:-2], -1)
        if not chosen:
            return np.asarray(x @ weights[0].T)
        for choice in others[-1][(others[-1] < -len(weights)) | (others[-1] >= len(weights))]:
            raise IndexOutOfRange(int(choice), len(weights))
        return np.asarray((weights[others[-1]] @ x[..., None])[..., 0])

    def depth(self, node: Node) -> Dim:
        x = node.inputs[0]
        return x.shape[-2] * BLOCK if node["bits"] else x.shape[-1]

    def planes(self, node: Node) -> Sequence[Value]:
        return node.inputs[1 : len(node.inputs) - node["chosen"]]

    def expert(self, site: Site, node: Node, row: Index) -> Dim:
        if not node["chosen"]:
            return 0
        return site.position(node, site.read(node.inputs[-1], row), node.inputs[1].shape[0])

    def factors(self, node: Node, read: Reader, step: Dim) -> tuple[Expr, Expr | None]:
        """The scale at a step along the inputs, and the offset if there is one."""
        found = [
            read(n, dims.floor_div(step, dims.floor_div(self.depth(node), x.shape[2]))).cast(f32)
            for n, x in enumerate(self.planes(node))
            if n
        ]
        scale, offset = found[: node["scales"]], found[node["scales"] :]
        return reduce(Expr.__mul__, scale), reduce(Expr.__mul__, offset) if offset else None

    def lower(self, site: Site, node: Node, index: Index) -> Expr:
        k, x, row, depth = site.k, node.inputs[0], index[:-1], self.depth(node)
        panel = self.expert(site, node, row), index[-1] // PANEL

        def read(plane: int, step: Dim) -> Expr:
            return site.read(node.inputs[1 + plane], (*panel, step, index[-1] % PANEL))

        zero = k.constant(0, f32, site.width)
        total = k.variable(zero)
        if not node["bits"]:
            with k.loop(0, dims.ceil_div(depth, CONTRACTION_BLOCK), "block") as block:
                chain, first = k.variable(zero), block * CONTRACTION_BLOCK
                with k.loop(first, dims.minimum(first + CONTRACTION_BLOCK, depth)) as step:
                    chain.value = k.fma(site.read(x, (*row, step)), read(0, step), chain.value)
                total.value += chain.value
            return total.value
        record = Record.of(x)
        with k.loop(0, x.shape[-2], "block") as block:

            def entry(n: int) -> Expr:
                return site.read(x, (*row, block, n))

            words = [read(0, block * node["bits"] + n) for n in range(node["bits"])]
            for group in range(record.groups):
                exact = entry(record.start(group))
                for quad in record.quads(group):
                    left, right = entry(quad), codes(words.__getitem__, len(words), quad)
                    for shift in range(0, 32, 8):
                        exact += (left << 24 - shift >> 24) * (right >> shift & 0xFF)
                scale, offset = self.factors(node, read, block * BLOCK + group * record.group)
                scale *= entry(Record.SCALE).bitcast(f32)
                total.value = k.fma(exact.cast(f32), scale, total.value)
                if offset is not None:
                    total.value = k.fma(
                        offset, entry(record.minus(group)).bitcast(f32), total.value
                    )
        return total.value


projection = Projection("projection")


def codes(words: Callable[[int], Expr], bits: int, quad: int) -> Expr:
    """Four codes, a byte each, from the words of their block."""
    parts = []
    for word, shift, width, place in fields(bits, quad):
        part = words(word)
        if shift != place:
            part = part >> shift - place if shift > place else part << place - shift
        parts.append(part if width == 8 else part & each_byte(width) << place)
    return reduce(Expr.__or__, parts)


def project(x: Value, matrix: Matrix, choices: Value | None = None) -> Value:
    """`x @ matrix.T`. `choices` has an expert for each row, or a last axis of several for each."""
    if matrix.order is not None:
        x = take(x, constant(matrix.order), -1)
    rank = x.rank - 1
    if matrix.bits:
        x = to_blocks(x, zero=matrix.zero, group=matrix.group)
    if choices is not None and choices.rank > rank:
        shape = *choices.shape, *x.shape[rank:]
        x = views.broadcast(x, shape, [axis for axis in range(len(shape)) if axis != rank])
    return emit(
        projection,
        x,
        *matrix.constants,
        *(() if choices is None else (choices,)),
        outputs=matrix.outputs,
        chosen=choices is not None,
        bits=matrix.bits,
        zero=matrix.zero,
        scales=matrix.scales,
    )


def look_up(matrix: Matrix, numbers: Value) -> Value:
    """The weights of these outputs, as f32 `[..., inputs]`. The caller keeps them in range."""
    numbers = convert(numbers, dtypes.i64)
    places = [numbers * 0, elementwise.shift_right(numbers, 4), elementwise.bit_and(numbers, 15)]

    def rows(plane: Value) -> Value:
        shape = *numbers.shape, plane.shape[2]
        spread = [views.broadcast(x, shape, range(numbers.rank)) for x in places]
        return gather(plane, spread, [None, None, numbers.rank, None])

    def repeated(x: Value) -> Value:
        times = dims.floor_div(matrix.inputs, x.shape[-1])
        whole = views.broadcast(convert(x, f32), (*x.shape, times), range(x.rank))
        return views.reshape(whole, (*numbers.shape, matrix.inputs))

    first, *factors = map(rows, matrix.constants)
    if not matrix.bits:
        return convert(first, f32)
    weights = convert(_unpacked(first, matrix.bits) - matrix.zero, f32)
    weights *= math.prod(map(repeated, factors[1 : matrix.scales]), start=repeated(factors[0]))
    if offsets := factors[matrix.scales :]:
        weights -= math.prod(map(repeated, offsets[1:]), start=repeated(offsets[0]))
    return weights if matrix.order is None else take(weights, constant(matrix.order.argsort()), -1)


def _unpacked(words: Value, bits: int) -> Value:
    """Each code of rows of words."""
    *rows, count = words.shape
    blocks = views.reshape(words, (*rows, dims.floor_div(count, bits), bits))
    table = np.array([fields(bits, step // QUAD) for step in range(BLOCK)], np.int32)
    word, shift, width, place = table.transpose(2, 0, 1)
    shift = shift + 8 * (np.arange(BLOCK, dtype=np.int32) % QUAD)[:, None]
    parts = take(blocks, constant(word), -1)
    for op, operand in (
        (elementwise.shift_right, shift),
        (elementwise.bit_and, (1 << width) - 1),
        (elementwise.shift_left, place),
    ):
        parts = op(parts, broadcast_to(constant(operand), parts.shape))
    whole = reductions.reduce(parts, reductions.SUM, [-1])
    return views.reshape(whole, (*rows, blocks.shape[-2] * BLOCK))
