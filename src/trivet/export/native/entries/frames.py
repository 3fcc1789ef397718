"""Finds the variant for a call, and registers and scratch that no other call is using."""

from __future__ import annotations

import enum

from trivet.export.native import messages
from trivet.export.native.abi import Outcome, Tensor
from trivet.export.native.catalogue import Segment, Site, Slot, Source, Variant
from trivet.export.native.entries import arguments
from trivet.export.native.entries.routine import OUT_OF_MEMORY, Routine, record_at
from trivet.kir.nodes import Expr
from trivet.runtime.table import LARGEST_SIZE, SEGMENT_CAPACITY, Register, Status

LINE = 128
OVER_LIMIT = (
    "this call needs %lld bytes at once, which would pass its limit of %lld in all.\n"
    "Fix: pass smaller inputs, or raise memory_limit if the machine has more."
)


class Model(enum.IntEnum):
    """What `load` gives."""

    THREADS = 0
    ROOM = 1
    """The bytes that one call may allocate."""
    LIMITED = 2
    TIMEOUT = 3
    PROCESS = 4
    """The one that has the workers. A forked child has none."""
    FRAMES = 5
    """A list that only grows, so that it needs no lock."""
    WORKERS = 6
    """Where each thread's `pthread_t` is."""
    POOL = LINE // 8


class Frame(enum.IntEnum):
    """The registers of one call at a time. Its segments are kept for the next."""

    NEXT = 0
    BUSY = 1
    VARIANT = 2
    REGISTERS = 3


def registers_of(frame: Expr) -> Expr:
    return frame + 8 * Frame.REGISTERS


def pool_of(model: Expr) -> Expr:
    return model + 8 * Model.POOL


def threads_of(f: Routine, model: Expr) -> Expr:
    forked = f.libc_int("getpid").differs(f.get(model, Model.PROCESS))
    return f.select(forked, 1, f.get(model, Model.THREADS))


def put_back(f: Routine, frame: Expr) -> None:
    f.set(frame, Frame.BUSY, 0, "exchange")


def take(f: Routine, model: Expr, variant: Expr, taken: Expr, error: Expr) -> None:
    frame = f.variable(f.get(model, Model.FRAMES, "load_atomic"))
    with f.as_long_as(lambda: frame.value.differs(0)):
        f.set(taken, 0, frame.value)
        with f.when(f.get(frame.value, Frame.VARIANT).equals(variant)):
            f.leave_if(f.set(frame.value, Frame.BUSY, 1, "exchange").equals(0), Outcome.OK)
        frame.value = f.get(frame.value, Frame.NEXT, "load_atomic")
    size = f.get(variant, Variant.REGISTER_COUNT) * 8
    new = f.allocate(size + 8 * Frame.REGISTERS, LINE)
    for word, value in ((Frame.NEXT, 0), (Frame.BUSY, 1), (Frame.VARIANT, variant)):
        f.set(new, word, value)
    f.libc("memcpy", registers_of(new), f.get(variant, Variant.REGISTERS), size)
    f.set(registers_of(new), Register.POOL, pool_of(model))
    # Between these two, another call may miss an idle frame, and so make one more.
    f.set(new, Frame.NEXT, f.set(model, Model.FRAMES, new, "exchange"), "exchange")
    f.set(taken, 0, new)


def trim(f: Routine, frame: Expr, everything: Expr, spare: Expr) -> None:
    """Frees every segment, or those with room to spare for this call. Gives the bytes left."""
    variant, registers = f.get(frame, Frame.VARIANT), registers_of(frame)
    held = f.variable(f.index(0))
    with f.each(f.get(variant, Variant.SEGMENT_COUNT)) as number:
        segment = record_at(f.get(variant, Variant.SEGMENTS), Segment, number)
        address, needed = f.get(segment, Segment.ADDRESS), f.get(segment, Segment.SIZE)
        roomy = f.get(registers, address + SEGMENT_CAPACITY) > f.get(registers, needed)
        with f.when(everything.differs(0) | (spare.differs(0) & roomy)):
            f.drive("release", registers, address)
        held.value += f.get(registers, address + SEGMENT_CAPACITY)
    f.give(held.value)


def choose(f: Routine, model: Expr, inputs: Expr, taken: Expr, error: Expr) -> None:
    """Takes a frame of the first variant that is for this call, with its sizes worked out."""
    f.refuse_null(model, "model", "load it first")
    f.attempt(arguments.check_shapes, inputs, error)
    variants = f.address(f.catalogue.variants)
    with f.each(len(f.catalogue.program.builds)) as number:
        f.attempt(take, model, record_at(variants, Variant, number), taken, error)
        frame = f.get(taken, 0)
        outcome = f.call(fit, model, frame, inputs, error)
        f.leave_if(outcome.equals(Outcome.OK), outcome)
        put_back(f, frame)
        f.leave_if(outcome.differs(Outcome.NOT_EXPORTED), outcome)
    f.give(Outcome.NOT_EXPORTED)


def fit(f: Routine, model: Expr, frame: Expr, inputs: Expr, error: Expr) -> None:
    variant, registers = f.get(frame, Frame.VARIANT), registers_of(frame)
    with f.each_input(inputs) as (number, tensor, slot):
        source = record_at(f.get(variant, Variant.SOURCES), Source, number)
        label, rank = f.get(slot, Slot.LABEL), arguments.rank_of(f, tensor)
        other_rank = rank.differs(f.get(source, Source.RANK))
        message = messages.not_exported("%s has %lld axes")
        f.refuse_if(other_rank, Outcome.NOT_EXPORTED, message, label, rank)
        with f.each(rank) as axis:
            size = f.get(tensor, axis + Tensor.SHAPE)
            f.set(registers, f.get(f.get(source, Source.SHAPE), axis), size)
        data, pin = f.get(tensor, Tensor.DATA), f.get(source, Source.PIN)
        f.set(registers, f.get(source, Source.ADDRESS), data)
        with f.when(pin.differs(0)):
            f.attempt(arguments.check_buffer, tensor, slot, error)
            message = messages.not_exported("%s, which decides the structure, has these values")
            shape = tensor + 8 * Tensor.SHAPE, pin, rank * 8
            for compared in (shape, (data, pin + rank * 8, f.get(source, Source.PIN_BYTES))):
                differs = f.libc_int("memcmp", *compared).differs(0)
                f.refuse_if(differs, Outcome.NOT_EXPORTED, message, label)
    f.set(registers, Register.THREADS, threads_of(f, model))
    f.set(registers, Register.RESUME, 0)
    f.set(registers, Register.DEADLINE, 0)
    f.attempt(walk, model, frame, f.get(variant, Variant.SIZING), error)


def walk(f: Routine, model: Expr, frame: Expr, table: Expr, error: Expr) -> None:
    """Runs a table to its end."""
    registers, latest = registers_of(frame), f.variable(f.index(Status.PAUSED))
    with f.as_long_as(lambda: latest.value.equals(Status.PAUSED)):
        latest.value = f.drive("run", table, registers)
    status, wanted = latest.value, f.get(registers, Register.FOUND)
    f.leave_if(status.equals(Status.DONE), Outcome.OK)
    f.refuse_if(
        status.equals(Status.TIMED_OUT),
        Outcome.TIMED_OUT,
        "this call was stopped after its timeout of %lld ns.\n"
        "Fix: allow more time, or check that the model's loops end for these inputs.",
        f.get(model, Model.TIMEOUT),
    )
    room = f.get(model, Model.ROOM)
    f.refuse_if(status.equals(Status.OVER_LIMIT), Outcome.OUT_OF_MEMORY, OVER_LIMIT, wanted, room)
    size = f.select(status.equals(Status.OVERFLOW), LARGEST_SIZE, wanted)
    f.refuse_if(status.differs(Status.FAILED), Outcome.OUT_OF_MEMORY, OUT_OF_MEMORY, size)
    sites = f.get(f.get(frame, Frame.VARIANT), Variant.SITES)
    site = record_at(sites, Site, f.get(registers, Register.SITE))
    first, second, invalid = (
        f.get(registers, f.get(site, word)) for word in (Site.FIRST, Site.SECOND, Site.INVALID)
    )
    valid = invalid.equals(0)
    f.say(f.select(valid, f.get(site, Site.OTHER_FORMAT), f.get(site, Site.FORMAT)), first, second)
    f.give(f.select(valid, Outcome.NOT_EXPORTED, f.get(site, Site.OUTCOME)))


FUNCTIONS = (take, trim, choose, fit, walk)
