"""What results are held to: another program's bits, and the evaluator in float64."""

from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np

from support import data
from support.programs import MACHINES, plan, plan_unfused
from trivet import ops
from trivet.ir import constants, dims, dtypes
from trivet.ir.graph import Role, map_dims
from trivet.ir.printer import format_module
from trivet.passes.rewriter import decompose
from trivet.targets import reference

_RUNS = ((1, "end"), (2, "start"), (3, "end"))
"""Thread counts, and the side of each buffer that lies against a guard page."""


def assert_same_bits(found, expected, what=""):
    """For arrays or lists of them. The sign and payload of a NaN are exempt."""
    if isinstance(found, list):
        for position, pair in enumerate(zip(found, expected, strict=True)):
            assert_same_bits(*pair, f"{what}\noutput {position}")
        return
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), what
    bits = f"u{found.itemsize}"
    with np.errstate(invalid="ignore"):
        both_nan = (found != found) & (expected != expected)
    _refuse((found.view(bits) != expected.view(bits)) & ~both_nan, found, expected, what)


def assert_close(found, expected, tolerance, what=""):
    """Within `tolerance`, which may be an array. What is not finite must agree exactly."""
    assert found.shape == expected.shape, what
    with np.errstate(all="ignore"):
        a, b = found.astype(np.float64), expected.astype(np.float64)
        fine = (a == b) | ((a != a) & (b != b)) | (np.isfinite(b) & (abs(a - b) <= tolerance))
    _refuse(~fine, found, expected, what)


def _refuse(wrong, found, expected, what):
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{what}\n{wrong.sum()} of {found.shape} differ: {at} is {found[at]!r}, "
            f"not {expected[at]!r}"
        )


def assert_right(module, inputs, outputs):
    """For smooth graphs on ordinary inputs: near the float64 evaluator, from end to end."""
    wanted = reference.evaluate(module, inputs, wide=True)
    for found, expected in zip(outputs, wanted, strict=True):
        dtype = dtypes.from_numpy(found.dtype)
        if not dtype.is_float:
            assert_same_bits(found, expected, format_module(module))
            continue
        wide = expected.astype(np.float64)
        scale = abs(wide[np.isfinite(wide)]).max(initial=1)
        roundings = 4 if dtype.is_narrow else 500
        tolerance = roundings * float(ml_dtypes.finfo(dtype.numpy).eps) * scale
        assert_close(found, expected, tolerance, format_module(module))


def assert_machines_agree(sketch, module, calls=4, machines=MACHINES):
    """Every machine gives the generic tier's bits, which are right. Gives the providers used."""
    baseline, text = plan(module), format_module(module)
    programs = {machine: plan(module, machine) for machine in machines}
    for number in range(calls):
        fill = data.special if number % 2 else data.ordinary
        call = sketch.call(fill)
        expected = baseline.run(call.inputs)
        if fill is data.ordinary:
            assert_right(module, call.inputs, expected)
        assert_programs_give(programs, call, expected, text)
    return baseline.providers.union(*(program.providers for program in programs.values()))


def assert_programs_give(programs, call, expected, text=""):
    for name, program in programs.items():
        for threads, side in _RUNS:
            what = f"{text}\n{name} on {threads} threads at {call.sizes}"
            assert_same_bits(program.run(call.inputs, threads, side), expected, what)


class NodeByNode:
    """Runs each primitive as a kernel of its own, and holds it to the float64 evaluator.

    Each is judged on the operands that it really got. So a graph may round, compare and cancel as
    it likes, and the tolerances stay those of one operation.
    """

    def __init__(self, module):
        self._graph = graph = decompose(module.graph)
        self._nodes = [node for node in graph.nodes if node.outputs]
        exposed = replace(graph, outputs=tuple(node.output for node in self._nodes))
        names = tuple(map(str, range(len(self._nodes))))
        self._program = plan_unfused(replace(module, graph=exposed, output_names=names))

    def run(self, call):
        size = partial(dims.evaluate, values=call.sizes)
        held = dict(zip(self._graph.inputs, call.inputs, strict=True))
        results = self._program.run(call.inputs)
        held.update(zip((node.output for node in self._nodes), results, strict=True))

        def get(value):
            if value.literal is None:
                return held[value]
            return (constants.map_literal(value, size) if value.array is None else value).array

        for node in self._nodes:
            evaluate = partial(node.op.evaluate, **map_dims(node.attributes, size))
            with np.errstate(all="ignore"):
                _judge(node, evaluate, list(map(get, node.inputs)), held[node.output])
        return list(map(get, self._graph.outputs))


def _judge(node, evaluate, operands, found):
    dtype, by = node.output.dtype, node.attributes.get("by")
    what = f"{node.op} {dict(node.attributes)} of {[str(x.type) for x in node.inputs]}"
    if node.op.folds or node.op.role is Role.OPAQUE or not dtype.is_float or by not in _ROUNDING:
        assert_same_bits(found, np.asarray(evaluate(*operands)), what)
        return
    info = ml_dtypes.finfo(dtype.numpy)
    wide = [x.astype(np.float64) for x in operands]
    expected = np.asarray(evaluate(*wide))
    if node.op.role is Role.ELEMENTWISE:
        least = info.tiny if node.op in (ops.flushed_exp, ops.logistic) else info.smallest_subnormal
        tolerance = 8 * (float(info.eps) * abs(expected) + float(least))
        rounded = expected.astype(dtype.numpy)
        assert_close(found, np.where(np.isinf(rounded), rounded, expected), tolerance, what)
        return
    # A sum errs in proportion to its terms. Where those overflow, the order decides the result.
    terms = np.asarray(evaluate(*map(abs, wide)))
    judged = terms < float(info.max) / 2
    tolerance = 300 * (float(info.eps) * terms + float(info.smallest_subnormal))
    assert_close(np.where(judged, found, 0), np.where(judged, expected, 0), tolerance, what)
    assert not np.isfinite(found[np.isnan(terms)]).any(), what


_ROUNDING = (None, ops.SUM)
