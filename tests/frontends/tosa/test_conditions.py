"""Each condition of each operator, just kept and just broken."""

import warnings
from typing import NamedTuple

import numpy as np
import pytest
from tosa_files import Block, array, encoded, written

import trivet.tosa
from trivet.frontends.tosa.rules import RULES
from trivet.frontends.tosa.rules.rule import Severity


class Spec(NamedTuple):
    """An operand. With elements it is a constant, or a variable if they are a name."""

    type: str
    shape: tuple
    elements: object = None


def tensor(type, *shape):
    return Spec(type, shape)


def const(type, *elements):
    return Spec(type, (len(elements),), list(elements))


def changed(old, new):
    """For an operand, a tuple is a shape, a list its elements and a string its type."""
    if not isinstance(old, Spec) or isinstance(new, Spec):
        return new
    if isinstance(new, list):
        return const(old.type, *new)
    return old._replace(**{"type" if isinstance(new, str) else "shape": new})


def callee(name, inputs, outputs):
    block = Block(name)
    for shape in inputs:
        block.input("int32", shape)
    return block.returns(*(block.const(x.type, np.zeros(x.shape)) for x in outputs))


ONE, TWO, FLAG = tensor("int32", 1), tensor("int32", 2), tensor("bool")
STATE = Spec("int8", (1,), "state")
CALLEES = {
    "same": ([(1,)], [ONE]),
    "takes two": ([(2,)], [ONE]),
    "gives two": ([(1,)], [TWO]),
    "flag": ([(1,)], [FLAG]),
    "boxed flag": ([(1,)], [tensor("bool", 1, 1)]),
    "flags": ([(1,)], [tensor("bool", 2)]),
    "flag of two": ([(2,)], [FLAG]),
    "same 64": ([(1,)] * 64, [ONE] * 64),
    "flag of 64": ([(1,)] * 64, [FLAG]),
}
VALID, ROWS = {}, []
"""Each operator's operands and attributes in a valid use, and changes on either side of a line."""


def valid(operators, **fields):
    VALID.update(dict.fromkeys(operators.split(), fields))


def row(operators, words, kept, *broken):
    """`words` tell the condition from the operator's others."""
    for operator in operators.split():
        (condition,) = (x for x in RULES[operator].conditions if x.breach and words in x.text)
        ROWS.append((operator, condition, kept, broken))


def zero_points(operator, type, names, as_int8):
    for name in names.split():
        row(operator, name, {name: [-0.0]}, {name: [6e-8]}, {name: [-1]}, {name: [np.nan]})
        VALID[operator][name] = const(type, 0)
    first = names.split()[0]
    bytes = {name: const("int8", -128) for name in names.split()}
    row(operator, first, bytes | as_int8, {first: [1]})


def windows(operator, rank=2):
    """Every size is 1, but along the first axis of the image."""
    pools, spreads = "POOL" in operator, "TRANSPOSE" in operator

    def image(n=1, channels=1):
        return (1, n, *[1] * (rank - 1), channels)

    def taps(n):
        if pools:
            return {"kernel": [n, 1]}
        return {"weight": (n, 1, 1, 1) if "DEPTHWISE" in operator else image(n)}

    def axes(n):
        return [n] + [1] * (rank - 1)

    def pads(*ends):
        return {pad: [*ends] + [0] * (2 * rank - len(ends))}

    pad, pixel = "out_pad" if spreads else "pad", tensor("fp16", *image())
    valid(operator, input=pixel, output=pixel, stride=axes(1), acc_type="fp16", **pads())
    int8 = {"input": "int8", "output": "int8" if pools else "int32", "acc_type": "int32"}
    row(operator, "stride must have", {}, {"stride": [1] * (rank + 1)}, {"stride": []})
    row(operator, "stride must be at least", {}, {"stride": axes(0)})
    row(operator, "stride must be within", {"stride": axes(8192)}, {"stride": axes(8193)})
    row(operator, "pad must have", {}, {pad: [0] * (2 * rank - 1)})
    row(operator, "output's image", {"input": image(2), "output": image(2)}, {"input": image(2)})
    widest = taps(8192) | {"output" if spreads else "input": image(8192)}
    if pools:
        VALID[operator]["kernel"] = [1, 1]
        row(operator, "kernel must have", {}, {"kernel": [1]})
        row(operator, "kernel must be at least", {}, taps(0))
        row(operator, "kernel must be within", widest, taps(8193))
        row(operator, "pad must be within", taps(8192) | pads(8191), pads(8193))
        row(operator, "less than", taps(2) | pads(0, 1), taps(2) | pads(0, 2))
    else:
        VALID[operator] |= {"weight": pixel, "bias": tensor("fp16", 1)}
        zero_points(
            operator, "fp16", "input_zp weight_zp", int8 | {"weight": "int8", "bias": "int32"}
        )
        many = (1, 1, 1, 3) if "DEPTHWISE" in operator else (3, *image()[1:])
        three = {"weight": many, "output": image(1, 3)}
        row(operator, "bias", three, three | {"bias": (2,)})
        row(operator, "bias", three | {"bias": (3,)}, three | {"bias": (4,)})
        row(operator, "pad must be within", pads(8192) | {"output": image(8193)}, pads(8193))
    if operator == "AVG_POOL2D":
        zero_points(operator, "fp16", "input_zp output_zp", int8)
    if operator == "DEPTHWISE_CONV2D":
        row(operator, "C times M", three, three | {"output": image(1, 2)})
    if spreads:
        row(operator, "kernel must be within", widest, taps(8193))
        row(operator, "crop", taps(2) | pads(-1), taps(2) | pads(-2, 1))
        return
    row(operator, "pad must be at least", {}, pads(0, -1))
    strided = {"stride": axes(2), "output": image(2)}
    row(operator, "divide", strided | {"input": image(3)}, strided | {"input": image(4)})
    if not pools:
        VALID[operator]["dilation"] = axes(1)
        row(operator, "dilation must have", {}, {"dilation": [1]})
        row(operator, "dilation must be at least", {}, {"dilation": axes(0)})
        dilated = taps(2) | {"dilation": axes(4096), "input": image(4097)}
        row(operator, "its dilation", dilated, dilated | {"dilation": axes(4097)}, taps(8193))


for _name in ["AVG_POOL2D", "MAX_POOL2D", "CONV2D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"]:
    windows(_name)
windows("CONV3D", 3)


def alike(names, value):
    return dict.fromkeys(names.split(), value)


valid("MATMUL", **alike("A B output", tensor("fp16", 1, 1, 1)))
zero_points("MATMUL", "fp16", "A_zp B_zp", {"A": "int8", "B": "int8", "output": "int32"})
valid("NEGATE", **alike("input1 output", tensor("fp16")))
zero_points("NEGATE", "fp16", "input1_zp output_zp", alike("input1 output", "int8"))

SIGNALS = "input_real input_imag output_real output_imag"
valid("FFT2D RFFT2D", **alike(SIGNALS, tensor("fp32", 1, 1, 1)))
row("FFT2D RFFT2D", "powers", alike(SIGNALS, (3, 4, 2)), alike(SIGNALS, (1, 3, 2)))
row("FFT2D RFFT2D", "within", alike(SIGNALS, (1, 8192, 1)), alike(SIGNALS, (1, 16384, 1)))
HALF = alike(SIGNALS, (1, 1, 3))
row("RFFT2D", "W / 2", HALF | {"input_real": (1, 1, 4)}, HALF | {"input_real": (1, 1, 8)})

for _type, _result, _names in (
    ("int32", "int32", "ADD SUB INTDIV MAXIMUM MINIMUM MUL BITWISE_AND BITWISE_OR BITWISE_XOR"),
    ("int8", "int8", "ARITHMETIC_RIGHT_SHIFT LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT"),
    ("bool", "bool", "LOGICAL_AND LOGICAL_OR LOGICAL_XOR SELECT"),
    ("fp32", "bool", "EQUAL GREATER GREATER_EQUAL"),
    ("fp32", "fp32", "POW"),
):
    _inputs = alike("input1 input2 input3", tensor(_type, 1, 3))
    valid(_names, **_inputs, output=tensor(_result, 1, 3), shift=const("int8", 0))
    row(_names, "one rank", {}, {"input2": (3,)}, {"output": (3,)})
    row(_names, "equal or 1", {"input2": (1, 1)}, {"input2": (1, 2)})
    row(_names, "broadcast", {"input1": (2, 1), "output": (2, 3)}, {"output": (2, 3)})
row("MUL", "0 to 63", {"shift": [63]}, {"shift": [64]}, {"shift": [-1]})
SHORT = alike("input1 input2", "int16")
row("MUL", "unless", SHORT, SHORT | {"shift": [1]})


def bounds(low, high):
    return {"min_val": encoded("fp16", low), "max_val": encoded("fp16", high)}


valid("CLAMP", **alike("input output", tensor("fp16")), **bounds(0, 1))
row("CLAMP", "each hold", {}, {"min_val": b"\0"}, {"max_val": None})
row("CLAMP", "at most", bounds(1, 1), bounds(1.001, 1), bounds(np.nan, 1), bounds(0, np.nan))
valid("TABLE", **alike("input1 output", tensor("int8")), table=const("int8", *[0] * 256))
WIDE = {"input1": "int16", "output": "int32"}
row("TABLE", "entries", {}, {"table": [0] * 255}, {"table": [0] * 513})
row("TABLE", "entries", *(WIDE | {"table": const("int16", *[0] * n)} for n in (513, 512, 256)))

for _type, _names in (
    ("bool", "REDUCE_ALL REDUCE_ANY"),
    ("fp32", "REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM"),
):
    valid(_names, input=tensor(_type, 2, 3), output=tensor(_type, 1, 3), axis=0)
    row(_names, "one of", {"axis": 1, "output": (2, 1)}, {"axis": 2}, {"axis": -1})
    row(_names, "with 1", {}, {"output": (2, 3)}, {"output": (1, 2)}, {"output": (3,)})
valid("ARGMAX", input=tensor("int8", 2, 3), output=tensor("int32", 2), axis=1)
row("ARGMAX", "one of", {"axis": 0, "output": (3,)}, {"axis": 2}, {"axis": -1})
row("ARGMAX", "without", {}, {"output": (3,)}, {"output": (2, 1)})

valid("CONCAT", input1=[ONE, TWO], output=tensor("int32", 3), axis=0)
row("CONCAT", "an input", {"input1": [ONE], "output": (1,)}, {"input1": []})
row("CONCAT", "within", *({"input1": [ONE] * n, "output": (n,)} for n in (64, 65)))
row("CONCAT", "one of", {}, {"axis": 1}, {"axis": -1})
row("CONCAT", "except", *({"input1": [tensor("int32", 3, n)], "output": (3, 2)} for n in (2, 1)))
row("CONCAT", "sum", {}, {"output": (2,)}, {"output": (4,)})

ENDS = alike("input1 output", tensor("int32", 4))
valid("PAD", **ENDS, padding=const("shape", 0, 0), pad_const=const("int32", -7))
valid("RESHAPE", **ENDS, shape=const("shape", 4))
valid("REVERSE", **ENDS, axis=0)
valid("SLICE", **ENDS, start=const("shape", 0), size=const("shape", 4))
valid("TILE", **ENDS, multiples=const("shape", 1))
valid("TRANSPOSE", **ENDS, perms=[0])
row("PAD SLICE TILE TRANSPOSE", "one rank", {}, {"output": (4, 1)}, alike("input1 output", ()))
row("PAD", "for each axis", {}, {"padding": [0]}, {"padding": [0] * 4})
row("PAD", "negative", {}, {"padding": [-1, 1]}, {"padding": [1, -1]})
row("PAD", "with the padding", {"padding": [1, 2], "output": (7,)}, {"padding": [0, 1]})
row("RESHAPE", "as many", {"input1": (2, 2)}, {"input1": (5,)})
row("RESHAPE", "for each axis", {"input1": (1,), "output": (), "shape": []}, {"shape": [4, 1]})
row("RESHAPE", "be the output's", {}, {"shape": [-1]}, {"output": (2, 2), "shape": [1, 4]})
row("REVERSE", "one of", {}, {"axis": 1}, {"axis": -1})
row("SLICE", "start must have", {}, {"start": [0, 0]})
row("SLICE", "size must have", {}, {"size": []})
row("SLICE", "negative", {}, {"start": [-1]})
row("SLICE", "output's shape", {"size": [1], "output": (1,)}, {"size": [3]}, {"size": [0]})
row("SLICE", "end within", {"input1": (5,), "start": [1]}, {"start": [1]})
row("TILE", "for each axis", {}, {"multiples": [1, 1]})
row("TILE", "times", {"multiples": [2], "output": (8,)}, {"multiples": [2]}, {"multiples": [0]})
SWAP = {"input1": (2, 3), "output": (3, 2), "perms": [1, 0]}
row("TRANSPOSE", "once", SWAP, *(SWAP | {"perms": x} for x in ([1, 1], [2, 0], [-1, 0], [0])))
row("TRANSPOSE", "order", SWAP, SWAP | {"output": (2, 3)})


def side(name, type, zero=0, unsigned=False):
    return {name: type, f"{name}_zp": const(type, zero), f"{name}_unsigned": unsigned}


valid(
    "RESCALE",
    **alike("input output", tensor("int8", 2)),
    **alike("input_zp output_zp", const("int8", 0)),
    multiplier=const("int32", 1),
    shift=const("int8", 30),
    scale32=True,
)
NARROW = {"scale32": False, "multiplier": "int16"}
for _side in ("input", "output"):
    _zp = f"{_side}_zp"
    row("RESCALE", _zp, side(_side, "int8", -128), side(_side, "int16", -32768))
    row("RESCALE", _zp, side(_side, "int8", 127, True), side(_side, "int32", 1))
    row("RESCALE", _zp, *(side(_side, "int16", n, True) for n in (-32768, 32767, -32767, 1)))
    row("RESCALE", _zp, *(side(_side, "int16", n, True) for n in (0, -1)))
    _unsigned = {f"{_side}_unsigned": True}
    _wide = (side(x, "int32") | _unsigned for x in ("input", "output"))
    row("RESCALE", "either side", _unsigned, *_wide, side("input", "int48") | NARROW | _unsigned)
    row("RESCALE", "not both", _unsigned, alike("input_unsigned output_unsigned", True))
row("RESCALE", "int48", side("input", "int48") | NARROW, side("input", "int48"))
DOUBLE = {"rounding_mode": "DOUBLE_ROUND"}
row("RESCALE", "DOUBLE", DOUBLE, DOUBLE | NARROW)
EACH = {"per_channel": True, "multiplier": [1, 1], "shift": [2, 62]}
row("RESCALE", "rank 1", EACH, EACH | alike("input output", ()))
row("RESCALE", "NC", EACH, EACH | {"per_channel": False}, {"per_channel": True})
row("RESCALE", "otherwise int16", NARROW, {"scale32": False}, {"multiplier": "int16"})
row("RESCALE", "negative", {"multiplier": [0]}, {"multiplier": [-1]})
row("RESCALE", "2 to 62", EACH, EACH | {"shift": [1, 62]}, EACH | {"shift": [2, 63]})


def resized(n=1, d=1, offset=0, border=0, before=1, after=1):
    geometry = {"scale": [1, 1, n, d], "offset": [0, offset], "border": [0, border]}
    images = {"input": tensor("int8", 1, 1, before, 1), "output": tensor("int8", 1, 1, after, 1)}
    return images | {name: const("shape", *x) for name, x in geometry.items()}


valid("RESIZE", **resized(), mode="NEAREST")
row("RESIZE", "widen", {"mode": "BILINEAR", "output": "int32"}, {"mode": "BILINEAR"})
row("RESIZE", "widen", {}, {"output": "int32"})
row("RESIZE", "16384", *(resized(before=n, after=n) for n in (16383, 16384)))
row("RESIZE", "positive", {}, resized(n=0), resized(d=0))
row("RESIZE", "2048", resized(2048, 8), resized(2049, 8))
row("RESIZE", "1/16", resized(2, 31), resized(2, 32))
row("RESIZE", "the level", resized(256), resized(257))
row("RESIZE", "offset must", resized(2, offset=-2, after=3), resized(2, offset=-3, after=4))
row("RESIZE", "offset must", *(resized(2, offset=n, before=17, after=33 - n) for n in (31, 32)))
row("RESIZE", "border must", resized(2, border=1, after=2), resized(2, border=2, after=3))
row("RESIZE", "border must", *(resized(2, border=-n, before=18, after=35 - n) for n in (32, 33)))
row("RESIZE", "divide", *(resized(d=2, before=n, after=2) for n in (3, 4)))
row("RESIZE", "output's image", *(resized(2, before=2, after=n) for n in (3, 2, 4)))

LISTS = alike("input_list output_list", [ONE])
valid("COND_IF", condition=FLAG, **LISTS, then_graph="same", else_graph="same")
valid("WHILE_LOOP", **LISTS, cond_graph="flag", body_graph="same")
valid("CUSTOM", **LISTS)
LONG = alike("input_list output_list", [ONE] * 64) | {"cond_graph": "flag of 64"}
LONG |= alike("then_graph else_graph body_graph", "same 64")
row("COND_IF WHILE_LOOP CUSTOM", "within", LONG, *({x: [ONE] * 65} for x in LISTS))
row("COND_IF", "one element", {"condition": (1, 1)}, {"condition": (2,)})
for _graph in ("then_graph", "else_graph", "body_graph"):
    _name = "WHILE_LOOP" if _graph == "body_graph" else "COND_IF"
    row(_name, f"{_graph} must be", {}, {_graph: "nowhere"})
    row(_name, f"{_graph}'s inputs", {}, {_graph: "takes two"}, {_graph: "same 64"})
    row(_name, f"{_graph}'s outputs", {}, {_graph: "gives two"}, {_graph: "flag"})
row("WHILE_LOOP", "cond_graph must be", {}, {"cond_graph": "nowhere"})
row("WHILE_LOOP", "cond_graph's inputs", {}, {"cond_graph": "flag of two"})
row("WHILE_LOOP", "one bool", *({"cond_graph": x} for x in ("boxed flag", "flags", "same")))
row("WHILE_LOOP", "output_list must", {}, {"output_list": [TWO]}, {"output_list": []})
valid("VARIABLE", input_list=[], output_list=[STATE])
row("VARIABLE", "only variables", {}, {"output_list": [ONE]})
valid("VARIABLE_READ VARIABLE_WRITE", **alike("input1 output1", tensor("int8", 1)), variable=STATE)
row("VARIABLE_READ VARIABLE_WRITE", "a variable", {}, {"variable": tensor("int8", 1)})


def report_on(operator, changes, how):
    """The constants are in the file, or arrive as arrays, or as bytes."""
    fields = dict(VALID[operator])
    fields |= {name: changed(fields.get(name), new) for name, new in changes.items()}
    main, constants, rule = Block(), {}, RULES[operator]

    def declared(name, spec, is_output):
        if isinstance(spec.elements, str):
            return main.variable(spec.elements, spec.type, spec.shape)
        if is_output:
            return main.declare(spec.type, spec.shape)
        if spec.elements is not None and how == "file":
            return main.const(spec.type, spec.elements, name)
        if spec.elements is not None:
            constants[name] = array(spec.type, spec.elements)
        return main.input(spec.type, spec.shape, name)

    inputs, outputs = (
        [
            declared(None if x.many else x.name, spec, operands is rule.outputs)
            for x in operands
            for spec in (fields[x.name] if x.many else [fields[x.name]])
        ]
        for operands in (rule.inputs, rule.outputs)
    )
    main.add(operator, inputs, outputs, **fields)
    called = {x for x in fields.values() if isinstance(x, str) and x in CALLEES}
    file = written(main, *(callee(name, *CALLEES[name]) for name in sorted(called)))
    raw = sorted((main.inputs.index(name), x.tobytes()) for name, x in constants.items())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        report = trivet.tosa.validate(file, values=raw if how == "bytes" else constants)
    assert [x.category for x in caught] == [trivet.UnpredictableWarning] * len(report.advisories)
    return report


@pytest.mark.parametrize("operator", VALID)
def test_a_condition_holds_up_to_its_boundary_and_fails_beyond(operator):
    for _, condition, kept, broken in (x for x in ROWS if x[0] == operator):
        for how in ("file", "arrays", "bytes") if condition.needs else ("file",):
            report = report_on(operator, kept, how)
            assert report.ok and not report.unpredictable, f"{condition.text}, {how}: {report}"
            for changes in broken:
                check_broken(operator, condition, report_on(operator, changes, how), how)


def check_broken(operator, condition, report, how):
    advisory = condition.severity is Severity.ADVISORY
    found = report.advisories if advisory else report.problems
    found = [x for x in found if f": {condition.text}" in x.message]
    assert len(found) == 1, f"{condition.text}, {how}: {report}"
    assert (report.ok, report.unpredictable) == (advisory, advisory)
    kind = "advisory_condition_failed" if advisory else "required_condition_failed"
    if condition.severity is Severity.LEVEL and how == "file":
        kind = "level_exceeded"
    assert (found[0].kind, found[0].operator) == (kind, operator)
    assert not condition.needs or found[0].value == condition.needs[0]


def test_every_condition_that_validation_decides_has_a_row():
    tried = {(operator, condition) for operator, condition, _, broken in ROWS if broken}
    conditions = [(name, x) for name, rule in RULES.items() for x in rule.conditions if x.breach]
    assert [(name, x.text) for name, x in conditions if (name, x) not in tried] == []
