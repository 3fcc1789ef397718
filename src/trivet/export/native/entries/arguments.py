"""Checks the tensors that a caller passes, against what the model declares."""

from __future__ import annotations

from trivet.export.native.abi import MOST_AXES, UNKNOWN, Outcome, Tensor
from trivet.export.native.catalogue import Slot
from trivet.export.native.entries.routine import Routine
from trivet.ir.sizes import LARGEST
from trivet.kir.nodes import Expr
from trivet.runtime.table import LARGEST_SIZE


def rank_of(f: Routine, tensor: Expr) -> Expr:
    return f.get(tensor, Tensor.TYPE) >> 32


def bytes_of(f: Routine, tensor: Expr, slot: Expr) -> None:
    """What its shape needs: the largest size if that is more, and 0 if an axis is unknown."""
    total = f.variable(f.get(slot, Slot.ELEMENT_BYTES))
    with f.each(rank_of(f, tensor)) as axis:
        size = f.get(tensor, axis + Tensor.SHAPE)
        f.leave_if(size <= 0, 0)
        fits = total.value <= LARGEST_SIZE / size
        total.value = f.select(fits, total.value * size, LARGEST_SIZE)
    f.give(total.value)


def check_shapes(f: Routine, inputs: Expr, error: Expr) -> None:
    if f.input_count:
        f.refuse_null(inputs, "inputs", "pass a trivet_tensor for each input")
    with f.each_input(inputs) as (_, tensor, slot):
        label, rank, declared = f.get(slot, Slot.LABEL), rank_of(f, tensor), f.get(slot, Slot.RANK)
        code = f.get(tensor, Tensor.TYPE) & 0xFFFFFFFF
        f.refuse_if(
            code.differs(f.get(slot, Slot.DTYPE)),
            Outcome.WRONG_DTYPE,
            "%s has the dtype %lld, but must have %s.\nFix: convert its data, and set its dtype.",
            *(label, code, f.get(slot, Slot.DTYPE_NAME)),
        )
        f.refuse_if(
            declared.differs(UNKNOWN) & rank.differs(declared),
            Outcome.WRONG_SHAPE,
            "%s has %lld axes, but must have %lld.\nFix: reshape it, and set its rank.",
            *(label, rank, declared),
        )
        f.refuse_if(
            (rank < 0) | (rank > MOST_AXES),
            Outcome.WRONG_SHAPE,
            "%s has %lld axes, which no tensor can have.\nFix: set its rank.",
            *(label, rank),
        )
        with f.each(rank) as axis:
            size = f.get(tensor, axis + Tensor.SHAPE)
            f.refuse_if(
                (size < 0) | (size > LARGEST),
                Outcome.WRONG_SHAPE,
                "axis %lld of %s is %lld, which no size can be.\nFix: set its shape.",
                *(axis, label, size),
            )
            with f.when(declared.differs(UNKNOWN)):
                fixed = f.get(f.get(slot, Slot.SHAPE), axis)
                f.refuse_if(
                    fixed.differs(UNKNOWN) & size.differs(fixed),
                    Outcome.WRONG_SHAPE,
                    "axis %lld of %s is %lld, but must be %lld.\nFix: pass the declared shape.",
                    *(axis, label, size, fixed),
                )


def check_buffer(f: Routine, tensor: Expr, slot: Expr, error: Expr) -> None:
    """That it holds all of its shape."""
    label, element = f.get(slot, Slot.LABEL), f.get(slot, Slot.ELEMENT_BYTES)
    data, held = f.get(tensor, Tensor.DATA), f.size(tensor, Tensor.BYTES)
    needed = f.call(bytes_of, tensor, slot)
    f.leave_if(needed.equals(0), Outcome.OK)
    f.refuse_if(
        data.equals(0),
        Outcome.INVALID_ARGUMENT,
        "the data of %s is NULL.\nFix: point it at the elements.",
        label,
    )
    f.refuse_if(
        (data & (element - 1)).differs(0),
        Outcome.INVALID_ARGUMENT,
        "the data of %s is not aligned to %lld bytes.\nFix: use a buffer that is.",
        *(label, element),
    )
    f.refuse_if(
        held < needed,
        Outcome.BUFFER_TOO_SMALL,
        "%s has %lld bytes, but its shape needs %lld.\n"
        "Fix: pass a buffer of that size, and set its bytes.",
        *(label, held, needed),
    )


def check_apart(f: Routine, output: Expr, slot: Expr, other: Expr, its: Expr, error: Expr) -> None:
    """Kernels write outputs while others still read, so the answer would be wrong."""
    starts = [f.get(tensor, Tensor.DATA) for tensor in (output, other)]
    sizes = [f.size(tensor, Tensor.BYTES) for tensor in (output, other)]
    for value in (*starts, *sizes):
        f.leave_if(value.equals(0), Outcome.OK)
    distance = starts[1] - starts[0]
    f.refuse_if(
        (distance < sizes[0]) & (-distance < sizes[1]),
        Outcome.INVALID_ARGUMENT,
        "%s shares memory with %s.\nFix: give each output a buffer of its own.",
        *(f.get(slot, Slot.LABEL), f.get(its, Slot.LABEL)),
    )


FUNCTIONS = (bytes_of, check_shapes, check_buffer, check_apart)
