"""LLVM for each arithmetic op of kernel IR, with every edge as `kir.semantics` defines it."""

from __future__ import annotations

from trivet.ir import dtypes
from trivet.kir.nodes import Type
from trivet.targets.llvm.writer import Writer, literal, suffix, type_name

_INSTRUCTIONS = {  # for floats, signed integers, and unsigned integers or bools
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
}
_INTRINSICS = {
    "min": ("minimum", "smin", "umin"),
    "max": ("maximum", "smax", "umax"),
    "abs": ("fabs", "", ""),
    "fma": ("fma", "", ""),
    "sqrt": ("sqrt", "", ""),
    "floor": ("floor", "", ""),
    "ceil": ("ceil", "", ""),
    "trunc": ("trunc", "", ""),
    "round": ("roundeven", "", ""),
}


def arithmetic(w: Writer, op: str, type: Type, result: Type, operands: list[str]) -> str:
    """The value of `op`, whose last operand is of `type`."""
    name, a, b = type_name(type), operands[0], operands[-1]
    column = 0 if type.dtype.is_float else 1 if type.dtype.is_signed else 2
    if op in _INTRINSICS and (intrinsic := _INTRINSICS[op][column]):
        return w.call(name, f"{intrinsic}.{suffix(type)}", *((name, x) for x in operands))
    if op in ("div", "rem") and column:
        return _divide(w, _INSTRUCTIONS[op][column], type, a, b)
    if op in ("shl", "shr"):
        return _shift(w, _INSTRUCTIONS[op][column], type, a, b)
    if op in _INSTRUCTIONS:
        return w.value(f"{_INSTRUCTIONS[op][column]} {name} {a}, {b}")
    match op:
        case "select":
            return _select(w, type, *operands)
        case "cast":
            return _cast(w, type, result, a)
        case "bitcast":
            return w.value(f"bitcast {name} {a} to {type_name(result)}")
        case "widen_half":
            half = name.replace("i16", "half")
            halves = w.value(f"bitcast {name} {a} to {half}")
            return w.value(f"fpext {half} {halves} to {type_name(result)}")
        case "any":
            return w.call("i1", f"vector.reduce.or.{suffix(type)}", (name, a))
        case "neg":
            return w.value(f"sub {name} zeroinitializer, {a}" if column else f"fneg {name} {a}")
        case "not":
            ones = 1 if type.dtype is dtypes.boolean else -1
            return w.value(f"xor {name} {a}, {literal(type, ones)}")
        case "abs" if column == 2:
            return a
    intrinsic = {"abs": "abs", "clz": "ctlz"}[op]
    return w.call(name, f"{intrinsic}.{suffix(type)}", (name, a), ("i1", "false"))


def _select(w: Writer, type: Type, condition: str, then: str, otherwise: str) -> str:
    name, flags = type_name(type), type_name(Type(dtypes.boolean, type.width))
    return w.value(f"select {flags} {condition}, {name} {then}, {name} {otherwise}")


def _divide(w: Writer, instruction: str, type: Type, a: str, b: str) -> str:
    """The machine traps on a divisor of 0, and on the lowest integer over -1."""
    name, zero = type_name(type), literal(type, 0)
    special = is_zero = w.value(f"icmp eq {name} {b}, {zero}")
    if type.dtype.is_signed:
        negates = w.value(f"icmp eq {name} {b}, {literal(type, -1)}")
        special = w.value(f"or {type_name(Type(dtypes.boolean, type.width))} {is_zero}, {negates}")
    result = w.value(f"{instruction} {name} {a}, {_select(w, type, special, literal(type, 1), b)}")
    if instruction.endswith("rem"):
        return result
    return _select(w, type, special, w.value(f"mul {name} {a}, {b}"), result)


def _shift(w: Writer, instruction: str, type: Type, a: str, count: str) -> str:
    name, last = type_name(type), literal(type, type.dtype.bits - 1)
    inside = w.value(f"icmp ule {name} {count}, {last}")
    shifted = w.value(f"{instruction} {name} {a}, {_select(w, type, inside, count, last)}")
    return shifted if instruction == "ashr" else _select(w, type, inside, shifted, literal(type, 0))


def _cast(w: Writer, source: Type, target: Type, a: str) -> str:
    old, new, name = source.dtype, target.dtype, type_name(source)
    if new is dtypes.boolean:
        return w.value(f"{'fcmp une' if old.is_float else 'icmp ne'} {name} {a}, zeroinitializer")
    if old.is_float and new.is_integer:
        return _truncate(w, source, target, a)
    if old.is_float:
        instruction = "fpext" if new.bits > old.bits else "fptrunc"
    elif new.is_float:
        instruction = "sitofp" if old.is_signed else "uitofp"
    elif old is dtypes.boolean or new.bits > old.bits:
        instruction = "sext" if old.is_signed else "zext"
    else:
        instruction = "trunc" if new.bits < old.bits else "bitcast"
    return w.value(f"{instruction} {name} {a} to {type_name(target)}")


def _truncate(w: Writer, source: Type, target: Type, a: str) -> str:
    """Saturates by selects, since x86 would run `fptosi.sat` one lane at a time."""
    new, name = target.dtype, type_name(source)
    if new.bits <= 16:  # its edges are floats, so clamping takes one instruction for each
        for relation, edge in (("ord", 0), ("ogt", new.lowest), ("olt", new.highest)):
            if relation != "ord" or new.is_signed:
                bound = literal(source, float(edge))
                a = _select(w, source, w.value(f"fcmp {relation} {name} {a}, {bound}"), a, bound)
        wide = Type(dtypes.i32, source.width)
        return _cast(w, wide, target, w.value(f"fptosi {name} {a} to {type_name(wide)}"))
    whole = w.value(f"fpto{'s' if new.is_signed else 'u'}i {name} {a} to {type_name(target)}")
    edges = ("ole", new.lowest, new.lowest), ("oge", new.highest + 1, new.highest), ("uno", 0, 0)
    for relation, edge, instead in edges:
        past = w.value(f"fcmp {relation} {name} {a}, {literal(source, float(edge))}")
        whole = _select(w, target, past, literal(target, instead), whole)
    return whole
