"""`measure` and `run`."""

from __future__ import annotations

from trivet.export.native.abi import UNKNOWN, Memory, Outcome, Tensor
from trivet.export.native.catalogue import Result, Segment, Slot, Source, Variant
from trivet.export.native.entries import arguments, frames
from trivet.export.native.entries.frames import Frame, Model, registers_of
from trivet.export.native.entries.routine import Routine, record_at, tensor_at
from trivet.kir.nodes import Expr, Operand
from trivet.plan.arena import ALIGNMENT
from trivet.runtime.table import LARGEST_SIZE, Register


def _result(f: Routine, frame: Expr, number: Expr) -> Expr:
    return record_at(f.get(f.get(frame, Frame.VARIANT), Variant.RESULTS), Result, number)


def _shape(f: Routine, frame: Expr, result: Expr, tensor: Expr, slot: Expr, late: Operand) -> None:
    """Sets an output's type. `late` has a bit for each axis that is not known yet."""
    rank = f.get(result, Result.RANK)
    f.set(tensor, Tensor.TYPE, rank << 32 | f.get(slot, Slot.DTYPE))
    with f.each(rank) as axis:
        size = f.get(registers_of(frame), f.get(f.get(result, Result.SHAPE), axis))
        known = (f.index(1) << axis & late).equals(0)
        f.set(tensor, axis + Tensor.SHAPE, f.select(known, size, UNKNOWN))


def measure(
    f: Routine, model: Expr, inputs: Expr, outputs: Expr, memory: Expr, error: Expr
) -> None:
    taken, unwanted = f.system("stack", 1), f.system("stack", Tensor.WORDS)
    f.attempt(frames.choose, model, inputs, taken, error)
    frame = f.get(taken, 0)
    variant = f.get(frame, Frame.VARIANT)
    scratch = f.variable(f.get(variant, Variant.REGISTER_COUNT) * 8)
    total, late = f.variable(f.index(0)), f.variable(f.index(0))
    with f.each_output(outputs) as (number, given, slot):
        tensor, result = f.select(outputs.equals(0), unwanted, given), _result(f, frame, number)
        _shape(f, frame, result, tensor, slot, f.get(result, Result.LATE_AXES))
        size = f.call(arguments.bytes_of, tensor, slot)
        f.set(tensor, Tensor.DATA, 0)
        f.set(tensor, Tensor.BYTES, size)
        total.value = f.apply("min", total.value + size, LARGEST_SIZE)
        late.value |= f.get(result, Result.LATE_AXES)
    with f.each(f.get(variant, Variant.SEGMENT_COUNT)) as number:
        segment = record_at(f.get(variant, Variant.SEGMENTS), Segment, number)
        scratch.value += f.get(registers_of(frame), f.get(segment, Segment.SIZE))
        late.value |= f.get(segment, Segment.LATE)
    frames.put_back(f, frame)
    with f.when(memory.differs(0)):
        f.set(memory, Memory.SCRATCH_BYTES, scratch.value)
        f.set(memory, Memory.OUTPUT_BYTES, total.value)
        f.set(memory, Memory.EXACT, f.select(late.value.equals(0), f.index(1), 0))
    f.succeed()


def run(f: Routine, model: Expr, inputs: Expr, outputs: Expr, error: Expr) -> None:
    taken, borrowed = f.system("stack", 1), f.system("stack", f.output_count)
    if f.output_count:
        f.refuse_null(outputs, "outputs", "pass a zeroed trivet_tensor for each output")
    f.attempt(frames.choose, model, inputs, taken, error)
    frame = f.get(taken, 0)
    with f.each_output(outputs) as (number, tensor, _):
        f.set(borrowed, number, f.get(tensor, Tensor.DATA))
    outcome = f.call(execute, model, frame, inputs, outputs, error)
    frames.put_back(f, frame)
    with f.when(outcome.equals(Outcome.OK)):
        f.succeed()
    with f.each_output(outputs) as (number, tensor, _), f.when(f.get(borrowed, number).equals(0)):
        f.libc("free", f.get(tensor, Tensor.DATA))
        f.set(tensor, Tensor.DATA, 0)
        f.set(tensor, Tensor.BYTES, 0)
    f.give(outcome)


def execute(f: Routine, model: Expr, frame: Expr, inputs: Expr, outputs: Expr, error: Expr) -> None:
    variant, registers = f.get(frame, Frame.VARIANT), registers_of(frame)
    f.attempt(check_buffers, frame, inputs, outputs, error)
    held = f.call(frames.trim, frame, 0, f.get(model, Model.LIMITED))
    f.set(registers, Register.ROOM, f.get(model, Model.ROOM) - held)
    with f.each_output(outputs) as (number, tensor, slot):
        result = _result(f, frame, number)
        with f.when(f.get(result, Result.DIRECT).differs(0)):
            f.attempt(provide, model, frame, result, tensor, slot, error)
            data, state = f.get(tensor, Tensor.DATA), f.get(result, Result.STATE)
            f.set(registers, f.get(result, Result.ADDRESS), data)
            with f.when(state >= 0):
                old = f.get(tensor_at(inputs, state), Tensor.DATA)
                with f.when(old.differs(data)):
                    f.libc("memcpy", data, old, f.call(arguments.bytes_of, tensor, slot))
                source = record_at(f.get(variant, Variant.SOURCES), Source, state)
                f.set(registers, f.get(source, Source.ADDRESS), data)
    with f.when((timeout := f.get(model, Model.TIMEOUT)).differs(0)):
        f.set(registers, Register.DEADLINE, f.drive("now", frames.pool_of(model)) + timeout)
    f.set(registers, Register.RESUME, f.get(variant, Variant.BODY))
    f.attempt(frames.walk, model, frame, f.get(variant, Variant.TABLE), error)
    with f.each_output(outputs) as (number, tensor, slot):
        result = _result(f, frame, number)
        with f.when(f.get(result, Result.DIRECT).equals(0)):
            f.attempt(provide, model, frame, result, tensor, slot, error)
            found = f.get(registers, f.get(result, Result.ADDRESS))
            size = f.call(arguments.bytes_of, tensor, slot)
            f.libc("memcpy", f.get(tensor, Tensor.DATA), found, size)


def check_buffers(f: Routine, frame: Expr, inputs: Expr, outputs: Expr, error: Expr) -> None:
    with f.each_input(inputs) as (_, tensor, slot):
        f.attempt(arguments.check_buffer, tensor, slot, error)
    with f.each_output(outputs) as (number, output, slot):
        state = f.get(_result(f, frame, number), Result.STATE)
        with f.each_input(inputs) as (position, other, its):
            same = f.get(output, Tensor.DATA).equals(f.get(other, Tensor.DATA))
            with f.when(~(position.equals(state) & same)):
                f.attempt(arguments.check_apart, output, slot, other, its, error)
        with f.each_output(outputs) as (position, other, its), f.when(position < number):
            f.attempt(arguments.check_apart, output, slot, other, its, error)


def provide(
    f: Routine, model: Expr, frame: Expr, result: Expr, tensor: Expr, slot: Expr, error: Expr
) -> None:
    """Gives an output its type, and a buffer unless the caller did."""
    _shape(f, frame, result, tensor, slot, 0)
    with f.when(f.get(tensor, Tensor.DATA).differs(0)):
        f.give(f.call(arguments.check_buffer, tensor, slot, error))
    size, registers = f.call(arguments.bytes_of, tensor, slot), registers_of(frame)
    room, limit = f.get(registers, Register.ROOM), f.get(model, Model.ROOM)
    f.refuse_if(size > room, Outcome.OUT_OF_MEMORY, frames.OVER_LIMIT, size, limit)
    f.set(registers, Register.ROOM, room - size)
    f.set(tensor, Tensor.DATA, f.allocate(size, ALIGNMENT))
    f.set(tensor, Tensor.BYTES, size)


FUNCTIONS = (measure, run, execute, check_buffers, provide)
