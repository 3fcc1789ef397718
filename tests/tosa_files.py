"""Writes TOSA files for tests. It checks nothing, so that it can write invalid ones too."""

import flatbuffers
import numpy as np

from trivet.frontends.tosa import schema
from trivet.frontends.tosa.elements import DTYPES

_TYPES = {name: number for number, name in schema.TYPES.items()}
_OPERATORS = {name: number for number, name in schema.OPERATORS.items()}
_DEFAULTS = {"nan_mode": "PROPAGATE", "rounding_mode": "SINGLE_ROUND"}


def array(type, elements):
    return np.asarray(elements).astype(DTYPES[type].numpy)


def encoded(type, elements):
    """As a file has them."""
    octets = np.ascontiguousarray(array(type, elements)).reshape(-1).view(np.uint8)
    if type == "int4":
        octets = np.append(octets & 15, np.zeros(octets.size % 2, np.uint8))
        octets = octets[::2] | octets[1::2] << 4
    return (octets.reshape(-1, 8)[:, :6] if type == "int48" else octets).tobytes()


class Block:
    """Each method that makes a value gives its name. `types` and `shapes` have its declaration."""

    def __init__(self, name="main"):
        self.name, self.inputs, self.outputs, self.operators = name, [], [], []
        self.types, self.shapes, self.data, self.variables = {}, {}, {}, {}

    def declare(self, type, shape, name=None):
        name = name or f"t{len(self.types)}"
        self.types[name], self.shapes[name] = type, tuple(shape)
        return name

    def input(self, type, shape, name=None):
        self.inputs.append(self.declare(type, shape, name))
        return self.inputs[-1]

    def const(self, type, elements, name=None):
        name = self.declare(type, np.shape(elements), name)
        self.data[name] = encoded(type, elements)
        self.add("CONST_SHAPE" if type == "shape" else "CONST", [], [name])
        return name

    def variable(self, variable, type, shape, initial=None):
        name = self.declare(type, shape)
        self.variables[name] = variable
        self.data[name] = b"" if initial is None else encoded(type, initial)
        return name

    def add(self, operator, inputs, outputs, spelled=None, **attributes):
        """`spelled` is the operator that the file gives, beside this one's attributes."""
        self.operators.append((spelled or operator, operator, inputs, outputs, attributes))

    def op(self, operator, inputs, type=None, shape=None, name=None, **attributes):
        """An operator with one result, by default of its first input's type and shape."""
        shape = self.shapes[inputs[0]] if shape is None else shape
        name = self.declare(type or self.types[inputs[0]], shape, name)
        self.add(operator, inputs, [name], **attributes)
        return name

    def returns(self, *names):
        self.outputs += names
        return self


def written(*blocks, version=(1, 0, 0), draft=False):
    """A file with a region for each block."""
    w = Writer()
    numbers = [("Int32", number) for number in version]
    regions = [w.table(w.text(x.name), w.tables([w.block(x)])) for x in blocks]
    root = w.table(w.table(*numbers, ("Bool", draft)), w.tables(regions))
    w.builder.Finish(root, schema.IDENTIFIER)
    return bytes(w.builder.Output())


class Writer:
    def __init__(self):
        self.builder = flatbuffers.Builder()
        self.text, self.bytes = self.builder.CreateString, self.builder.CreateByteVector

    def table(self, *fields):
        """A field is an offset, a kind of scalar with its value, or None."""
        self.builder.StartObject(len(fields))
        for slot, field in enumerate(fields):
            if field is not None:
                kind, value = field if isinstance(field, tuple) else ("UOffsetTRelative", field)
                getattr(self.builder, f"Prepend{kind}Slot")(slot, value, None)
        return self.builder.EndObject()

    def tables(self, offsets):
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def texts(self, texts):
        return self.tables(list(map(self.text, texts)))

    def ints(self, numbers):
        return self.builder.CreateNumpyVector(np.array(numbers, np.int32))

    def block(self, block):
        tensors, shapes = [], []
        for name, type in block.types.items():
            shape, data = block.shapes[name], self.bytes(block.data.get(name, b""))
            if type == "shape":
                shapes.append(self.table(self.text(name), ("Uint32", shape[0]), data))
                continue
            declared = self.text(name), self.ints(shape), ("Uint32", _TYPES[type]), data
            variable = ("Bool", name in block.variables), None, block.variables.get(name, "")
            tensors.append(self.table(*declared, *variable[:2], self.text(variable[2])))
        operators = self.tables([self.operator(*operator) for operator in block.operators])
        ends = self.texts(block.inputs), self.texts(block.outputs)
        name = self.text(block.name)
        return self.table(name, operators, self.tables(tensors), *ends, self.tables(shapes))

    def operator(self, spelled, operator, inputs, outputs, attributes):
        given = _DEFAULTS | attributes
        fields = [
            self.field(x, form, given.get(x)) for x, form in schema.ATTRIBUTES.get(operator, [])
        ]
        numbers = ("Uint32", _OPERATORS[spelled]), ("Uint8", _OPERATORS[operator])
        return self.table(*numbers, self.table(*fields), self.texts(inputs), self.texts(outputs))

    def field(self, name, form, value):
        if value is None:
            return None
        if form == "choice":
            numbers = {choice: number for number, choice in schema.CHOICES[name].items()}
            return "Uint32", numbers.get(value, 0)
        if form in ("int", "bool"):
            return {"int": "Int32", "bool": "Bool"}[form], value
        return getattr(self, form)(value)
