"""Reads a TOSA file. It refuses only what cannot be made into a graph at all."""

from __future__ import annotations

from typing import Any

from trivet.errors import ModelError
from trivet.frontends.tosa import schema
from trivet.frontends.tosa.graph import SHAPE, Block, Operator, Tensor, TosaGraph, brief
from trivet.frontends.tosa.tables import Buffer, Damaged, Table

_MAIN = "main"
_AS_IDENTITY = ("VARIABLE_READ", "VARIABLE_WRITE")
"""Some writers spell these as an IDENTITY that has their attribute."""


def read(data: memoryview, name: str) -> TosaGraph:
    try:
        if data[4:8] != schema.IDENTIFIER:
            raise Damaged("it lacks TOSA's identifier")
        buffer = Buffer(data)
        root = Table(buffer, buffer.follow(0))
        return _graph(buffer, root, _version(root, name))
    except Damaged as error:
        raise ModelError(
            f"{name} is not a sound TOSA file: {error}.\n"
            f"Fix: copy it again, or serialize it again as a FlatBuffer. MLIR text will not do."
        ) from None


def _version(root: Table, name: str) -> str:
    if (version := root.table(0)) is None:
        raise Damaged("it has no version")
    numbers = [version.scalar(slot, "int", -1) for slot in range(3)]
    spelled = ".".join(map(str, numbers)) + (" draft" if version.scalar(3, "bool", 1) else "")
    if numbers[:2] != [1, 0]:
        raise ModelError(
            f"{name} says that it is TOSA {spelled}, but must be TOSA 1.0.\n"
            f"Fix: serialize it again for 1.0."
        )
    return spelled


def _graph(buffer: Buffer, root: Table, version: str) -> TosaGraph:
    """Operators call a region by its name, which means its first block, or a block by its own."""
    regions: dict[str, Block] = {}
    blocks: dict[str, Block] = {}
    for region in root.tables(1):
        name = region.text(0)
        for table in region.tables(1):
            block = _block(buffer, table)
            regions.setdefault(name, block)
            blocks.setdefault(block.name, block)
    if not regions:
        raise Damaged("it has no block")
    return TosaGraph(version, regions.get(_MAIN) or next(iter(regions.values())), blocks | regions)


def _block(buffer: Buffer, table: Table) -> Block:
    name, tensors = table.text(0), dict[str, Tensor]()
    for tensor in (*(_tensor(buffer, x) for x in table.tables(2)), *map(_shape, table.tables(5))):
        twin = tensors.setdefault(tensor.name, tensor)
        if (twin.type, twin.shape) != (tensor.type, tensor.shape):
            raise Damaged(f"block {brief(name)} declares both {twin} and {tensor}")
    within = "" if name == _MAIN else f" of block {brief(name)}"
    operators = (_operator(x, f"operator {n}{within}") for n, x in enumerate(table.tables(1)))
    return Block(name, tuple(operators), tensors, table.texts(3), table.texts(4))


def _tensor(buffer: Buffer, table: Table) -> Tensor:
    name, number = table.text(0), table.scalar(2, "unsigned")
    if number not in schema.TYPES:
        raise Damaged(f"tensor {brief(name)} has type number {number}, which TOSA 1.0 lacks")
    if table.scalar(5, "bool"):
        raise Damaged(f"tensor {brief(name)} has no rank, which TOSA 1.0 does not allow")
    # The constants of a file past 2 GiB follow its FlatBuffer. Offsets 0 and 1 mean none.
    offset, size = table.scalar(7, "long"), table.scalar(8, "long")
    data = buffer.span(offset, size) if offset > 1 else table.bytes(3)
    variable = (table.text(6) or name) if table.scalar(4, "bool") else None
    return Tensor(name, schema.TYPES[number], table.ints(1), data, variable)


def _shape(table: Table) -> Tensor:
    return Tensor(table.text(0), SHAPE, (table.scalar(1, "unsigned"),), table.bytes(2))


def _operator(table: Table, place: str) -> Operator:
    number, kind = table.scalar(0, "unsigned"), table.scalar(1, "bool")
    if (name := schema.OPERATORS.get(number)) is None:
        raise Damaged(f"{place} has number {number}, which TOSA 1.0 lacks")
    owner, fields = schema.OPERATORS.get(kind), table.table(2)
    if name == "IDENTITY" and owner in _AS_IDENTITY:
        name = owner
    attributes: dict[str, Any] = {}
    if name in schema.ATTRIBUTES:
        if owner != name or fields is None:
            raise Damaged(f"{place} is a {name}, but does not have the attributes of one")
        for slot, (field, form) in enumerate(schema.ATTRIBUTES[name]):
            attributes[field] = _attribute(fields, slot, field, form)
    location = where.text(0) if (where := table.table(5)) else ""
    return Operator(name, table.texts(3), table.texts(4), attributes, place, location)


def _attribute(table: Table, slot: int, name: str, form: str) -> Any:
    """A choice that TOSA lacks is None."""
    match form:
        case "choice":
            number = table.scalar(slot, "unsigned")
            return schema.CHOICES[name].get(number) if number else schema.DEFAULTS.get(name)
        case "bool":
            return bool(table.scalar(slot, form))
        case "int":
            return table.scalar(slot, form)
    return getattr(table, form)(slot)
