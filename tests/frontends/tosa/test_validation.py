"""What the file alone decides: signatures, types, profiles, wiring and the level's limits."""

import pytest
from tosa_files import Block, written

import trivet
from trivet.tosa import validate


def found(*blocks, **options):
    return [(x.kind, x.operator, x.value) for x in validate(written(*blocks), **options).problems]


def use(operator, inputs, output, **attributes):
    """Operands are a type and sizes."""
    main = Block()
    names = [main.input(type, shape, f"x{n}") for n, (type, *shape) in enumerate(inputs)]
    return main.returns(main.op(operator, names, output[0], output[1:], "y", **attributes))


def copy(type, *shape):
    return use("IDENTITY", [(type, *shape)], (type, *shape))


def gather(indices=("int32", 1, 4), output=("int8", 1, 4, 3)):
    return use("GATHER", [("int8", 1, 2, 3), indices], output)


@pytest.mark.parametrize(
    ("main", "kind", "value"),
    [
        (gather(indices=("int16", 1, 4)), "invalid_type", "x1"),
        (gather(output=("int16", 1, 4, 3)), "invalid_type", "y"),
        (gather(indices=("int32", 4)), "invalid_shape", "x1"),
        (gather(output=("int8", 1, 4, 2)), "invalid_shape", "y"),
        (use("ABS", [("int8",)], ("int8",)), "invalid_type", "x0"),
        (use("ABS", [("fp32", 2)], ("fp32", 3)), "invalid_shape", "y"),
        (use("ABS", [("fp32",)] * 2, ("fp32",)), "malformed_graph", "y"),
        (use("ADD", [("fp32",)], ("fp32",)), "malformed_graph", "y"),
        (use("CAST", [("bool",)], ("fp32",)), "invalid_type", "x0"),
        (use("NEGATE", [("int8",), ("int8", 1), ("int8", 2)], ("int8",)), "invalid_shape", "x2"),
        (use("CUSTOM", [("shape", 1)], ("int8",)), "invalid_type", "x0"),
        (use("RESIZE", [("int8",)], ("int8",), mode="CUBIC"), "malformed_graph", "y"),
    ],
)
def test_operands_must_be_as_the_signature_has_them(main, kind, value):
    assert found(gather()) == []
    assert found(main) == [(kind, main.operators[0][0], value)]


def variable():
    main = Block()
    return main.returns(main.op("VARIABLE_READ", [main.variable("v", "fp32", [1], [0])]))


@pytest.mark.parametrize(
    ("main", "requires"),
    [
        (copy("bool"), "PRO-INT"),
        (copy("fp16"), "PRO-FP"),
        (copy("int48"), "PRO-INT EXT-INT16"),
        (copy("int4"), "PRO-INT EXT-INT4"),
        (use("CAST", [("bf16",)], ("fp8e5m2",)), "PRO-FP EXT-BF16 EXT-FP8E5M2"),
        (use("TILE", [("int8", 1), ("shape", 1)], ("int8", 1)), "PRO-INT EXT-DYNAMIC"),
        (variable(), "PRO-FP EXT-VARIABLE"),
    ],
)
def test_a_graph_needs_the_profiles_that_it_is_said_to(main, requires):
    names = requires.split()
    assert validate(written(main)).requires == tuple(names)
    assert found(main, profiles=names) == []
    assert {kind for kind, _, _ in found(main, profiles=names[:-1])} == {"outside_profile"}


@pytest.mark.parametrize("options", [{"level": "4k"}, {"level": None}, {"profiles": ["PRO-X"]}])
def test_an_unknown_level_or_profile_is_refused(options):
    with pytest.raises(trivet.ResourceError, match="has no"):
        found(copy("bool"), **options)


@pytest.mark.parametrize(
    ("level", "type", "within", "beyond"),
    [
        ("8k", "int8", [1] * 6, [1] * 7),
        ("none", "int8", [1] * 32, [1] * 33),
        ("8k", "int8", [2**31 - 1], [2, 2**30]),
        ("8k", "int4", [2**31 - 1], [2, 2**30]),
        ("8k", "fp32", [2**29 - 1], [2**29]),
        ("none", "fp32", [2**30, 2**31 - 1], [2**30, 2**30, 2]),
    ],
)
def test_a_level_limits_the_axes_and_bytes_of_a_tensor(level, type, within, beyond):
    assert found(copy(type, *within), level=level) == []
    problems = found(copy(type, *beyond), level=level)
    assert problems == [("level_exceeded", "IDENTITY", name) for name in ("x0", "y")]


def nested(depth, calls=1):
    blocks = [Block(), *(Block(f"b{n}") for n in range(depth))]
    for block, inner in zip(blocks, [*blocks[1:], None], strict=True):
        x = block.input("bool", [])
        for _ in range(calls if inner else 0):
            x = block.op("COND_IF", [x, x], then_graph=inner.name, else_graph=inner.name)
        block.returns(x)
    return blocks


@pytest.mark.parametrize(("level", "depth"), [("8k", 6), ("none", 256)])
def test_a_level_limits_nesting(level, depth):
    assert found(*nested(depth), level=level) == []
    assert found(*nested(depth + 1), level=level) == [("level_exceeded", "", "")]


def test_a_block_may_not_call_itself():
    main, inner = nested(1)
    inner.op("COND_IF", inner.inputs * 2, then_graph="b0", else_graph="b0")
    assert "cycle of calls" in str(validate(written(main, inner)))


def test_a_small_file_of_very_many_calls_is_valid_but_not_built():
    file = written(*nested(6, calls=20))
    assert validate(file).ok
    with pytest.raises(trivet.ResourceError, match="flatten"):
        trivet.load(file)


@pytest.mark.parametrize(
    ("operators", "words"),
    [
        ([("b", "c"), ("a", "b")], "the graph is valid"),
        ([("a", "c"), ("nowhere", "b")], "names 'nowhere', which is not declared"),
        ([("a", "c"), ("a", "c")], "defines 'c', which is defined already"),
        ([("a", "c"), ("c", "a")], "defines 'a', which is defined already"),
        ([("b", "c")], "needs 'b', which nothing defines"),
        ([("a", "b")], "block 'main' needs 'c', which nothing defines"),
        ([("b", "c"), ("c", "b")], "through a cycle"),
    ],
)
def test_each_value_is_defined_once_in_any_order(operators, words):
    main = Block()
    main.input("int8", [1], "a")
    main.declare("int8", [1], "b")
    for source, result in operators:
        main.add("IDENTITY", [source], [result])
    assert words in str(validate(written(main.returns(main.declare("int8", [1], "c")))))


def test_an_empty_tensor_is_invalid_and_does_not_hide_its_cause():
    window = {"kernel": [1, 1], "pad": [0] * 4, "stride": [0, 1]}
    main = use("MAX_POOL2D", [("int8", 1, 1, 1, 1)], ("int8", 1, 0, 1, 1), **window)
    size, stride = validate(written(main)).problems
    assert "each size must be at least 1" in size.message
    assert "stride must be at least 1" in stride.message


@pytest.mark.parametrize(
    ("type", "sound", "unsound"),
    [
        ("int4", b"\x79\x80", b"\x79\x08"),
        ("int48", bytes(18), bytes(17)),
        ("shape", bytes(16) + b"\xff\xff\xff\x7f\0\0\0\0", bytes(16) + b"\0\0\0\x80\0\0\0\0"),
    ],
)
def test_a_constant_must_have_all_its_elements_and_in_range(type, sound, unsound):
    main = Block()
    main.data[main.const(type, [0, 0, 0], "c")] = sound
    assert found(main) == []
    main.data["c"] = unsound
    assert found(main) == [("invalid_encoding", main.operators[0][0], "c")]


def test_a_variable_has_one_type_and_shape():
    main = variable()
    twin = main.variable("v", "fp32", [2])
    assert found(main) == [("malformed_graph", "", twin)]


def test_a_variable_keeps_an_initial_value_that_another_block_gives_it():
    main, inner = Block(), Block("inner")
    main.variable("v", "int8", [1], [42])
    inner.returns(inner.op("VARIABLE_READ", [inner.variable("v", "int8", [1])]))
    graphs = {"then_graph": "inner", "else_graph": "inner"}
    main.returns(main.op("COND_IF", [main.const("bool", True)], "int8", [1], "y", **graphs))
    assert trivet.load(written(main, inner)).run({})["y"].tolist() == [42]


def test_load_refuses_what_validate_finds_and_says_when_another_level_would_do():
    with pytest.raises(trivet.ModelError, match=r"(?s)7 axes.*level=\"none\""):
        trivet.load(written(copy("int8", *[1] * 7)))
    with pytest.raises(trivet.ModelError, match=r"(?s)GATHER.*must be int32.*correct the graph"):
        trivet.load(written(gather(indices=("int16", 1, 4))))


def test_a_custom_operator_is_valid_but_unsupported():
    main = use("CUSTOM", [("int8",)], ("int8",), operator_name="Warp", domain_name="acme")
    assert found(main) == []
    with pytest.raises(trivet.UnsupportedError, match="'acme' 'Warp'"):
        trivet.load(written(main))


def test_messages_stay_short_and_on_one_line_whatever_a_file_says():
    main = Block("\x1b[2J\n" * 5000)
    x = main.input("int8", [7] * 5000, "\r\0x" * 5000)
    for _ in range(60):
        main.op("TRANSPOSE", [main.input("int8", [1])], perms=[0] * 5000)
    report = validate(written(main.returns(x, "\n" * 5000)))
    assert all(len(x.message) < 600 and x.message.isprintable() for x in report.problems)
    assert str(report).endswith("and 12 more")
