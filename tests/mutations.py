"""Seeded damage to an ONNX model and to its inputs."""

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

INTEGERS = [0, 1, -1, 2, -2, 3, 5, -7, 64, 1000, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, -1.0, 0.5, 3.0, 1e-40, 1e30, np.inf, -np.inf, np.nan]
WORDS = [b"", b"none", b"linear", b"SAME_UPPER", b"LEAF", b"\xff"]
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})


def pick(random, items):
    return items[random.integers(len(items))]


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from graphs(attribute.g)


def some_node(random, model):
    return pick(random, [node for graph in graphs(model.graph) for node in graph.node])


def tensor_names(feeds):
    return [name for name, x in feeds.items() if isinstance(x, np.ndarray)]


def redeclare(model, name, array, free):
    declared = next(x for x in model.graph.input if x.name == name)
    shape = [None] * array.ndim if free else array.shape
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    declared.type.CopyFrom(helper.make_tensor_type_proto(code, shape))


def attribute_kinds(node):
    """Those that the node has, and those that the standard lets it have."""
    kinds = {attribute.name: attribute.type for attribute in node.attribute}
    if onnx.defs.has(node.op_type, node.domain):
        rules = onnx.defs.get_schema(node.op_type, domain=node.domain).attributes
        kinds |= {name: int(rule.type) for name, rule in rules.items()}
    return sorted(kinds.items())


def change_attribute(random, model, feeds):
    node = some_node(random, model)
    name, kind = pick(random, attribute_kinds(node))
    old = next((a for a in node.attribute if a.name == name), None)
    length = max(len(old.ints) + len(old.floats) + len(old.strings), 1) if old else 2
    length += pick(random, [0, 0, 0, 1, -1])
    values = {
        AttributeProto.INT: pick(random, INTEGERS),
        AttributeProto.FLOAT: pick(random, FLOATS),
        AttributeProto.STRING: pick(random, WORDS),
        AttributeProto.INTS: [pick(random, INTEGERS) for _ in range(length)],
        AttributeProto.FLOATS: [pick(random, FLOATS) for _ in range(length)],
        AttributeProto.STRINGS: [pick(random, WORDS) for _ in range(length)],
    }
    if old is not None and old.ints and random.random() < 0.6:
        old.ints[random.integers(len(old.ints))] = pick(random, INTEGERS)
        return
    new = helper.make_attribute(name, values[kind], attr_type=kind)
    (node.attribute.add() if old is None else old).CopyFrom(new)


def change_operator(random, model, feeds):
    node = some_node(random, model)
    node.op_type = pick(random, OPERATORS)
    del node.attribute[: len(node.attribute) * int(random.integers(2))]


def rewire(random, model, feeds):
    names = [x.name for x in model.graph.input] + [y for n in model.graph.node for y in n.output]
    node = some_node(random, model)
    node.input[random.integers(len(node.input))] = pick(random, [*names, ""])


def change_opset(random, model, feeds):
    pick(random, model.opset_import).version = int(random.integers(1, 32))


def change_values(random, model, feeds):
    name = pick(random, tensor_names(feeds))
    x = feeds[name] = feeds[name].copy()
    edges = np.array(INTEGERS if x.dtype.kind in "iu" else FLOATS).astype(x.dtype)
    x.flat[random.integers(x.size, size=2)] = [pick(random, edges) for _ in range(2)]


def change_shape(random, model, feeds):
    name = pick(random, tensor_names(feeds))
    shape = list(feeds[name].shape)
    if shape and random.random() < 0.7:
        shape[random.integers(len(shape))] = pick(random, [0, 1, 2, 3, 17])
    else:
        shape = shape[1:] if random.random() < 0.5 else [*shape, 2]
    feeds[name] = np.resize(feeds[name], shape)
    redeclare(model, name, feeds[name], free=random.random() < 0.5)


def change_dtype(random, model, feeds):
    name = pick(random, tensor_names(feeds))
    feeds[name] = feeds[name].astype(pick(random, ["?", "i1", "u1", "i4", "i8", "f2", "f4", "f8"]))
    redeclare(model, name, feeds[name], free=False)


def free_all_axes(random, model, feeds):
    for name in tensor_names(feeds):
        redeclare(model, name, feeds[name], free=True)


def make_constant(random, model, feeds):
    name = pick(random, tensor_names(feeds))
    model.graph.initializer.append(numpy_helper.from_array(feeds.pop(name), name))


MUTATIONS = [
    *[change_attribute, change_values, change_shape] * 3,
    *[free_all_axes, make_constant] * 2,
    change_operator,
    rewire,
    change_opset,
    change_dtype,
]


def mutate(random, original, feeds):
    """The bytes of a changed model, and inputs for it."""
    model, feeds, left = onnx.ModelProto(), dict(feeds), random.integers(1, 4)
    model.CopyFrom(original)
    for _ in range(20):
        try:
            with np.errstate(all="ignore"):
                pick(random, MUTATIONS)(random, model, feeds)
        except (ValueError, KeyError, TypeError, OverflowError, NotImplementedError):
            continue  # this model has nothing of the kind to change
        if not (left := left - 1):
            break
    data = bytearray(model.SerializeToString())
    if random.random() < 0.1:
        data[random.integers(len(data))] = random.integers(256)
    return bytes(data), feeds
