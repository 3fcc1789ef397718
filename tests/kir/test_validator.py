"""The validator refuses what LLVM would abort on, and what a GPU would hang on or not launch."""

import pickle
from types import SimpleNamespace

import pytest

from trivet.errors import ModelError
from trivet.ir.dims import Symbol
from trivet.ir.dtypes import boolean, f16, f32, f64, i32, i64
from trivet.kir import nodes
from trivet.kir.builder import KernelBuilder
from trivet.kir.faults import KernelError
from trivet.kir.limits import Limits
from trivet.kir.nodes import Access, Type
from trivet.kir.validator import validate


def value_from_a_closed_block(k, x, y):
    with k.loop(0, 4) as i:
        value = k.load(x, i)
    k.store(y, 0, value)


def branch_on_a_vector(k, x, y):
    with k.when(k.load(x, 0, 4) < 0):
        pass


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (value_from_a_closed_block, "is not defined here"),
        (branch_on_a_vector, "is boolx4, but must be bool"),
        (lambda k, x, y: k.load(y, 0), "y is write-only"),
        (lambda k, x, y: k.store(x, 0, k.load(x, 0)), "x is read-only"),
        (lambda k, x, y: k.store(y, 0, k.index(1)), "is i64, but must be f32"),
        (lambda k, x, y: k.load(x, 0) + k.index(1), "is i64, but must be f32"),
        (lambda k, x, y: k.load(x, 0, 2) + k.load(x, 0, 4), "but must be f32x2"),
        (lambda k, x, y: k.load(x, 0) << 1, "shl takes 2 of"),
        (lambda k, x, y: k.load(x, 0).bitcast(i64), "sizes differ"),
        (lambda k, x, y: k.load(x, 0).cast(f16), "do not compute in f16"),
        (lambda k, x, y: k.local("half", f16, 1), "cannot hold f16"),
        (lambda k, x, y: k.elements(k.load(x, 0, 4), 8), "a pick is out of range"),
        (lambda k, x, y: k.load(x, 0, 1, k.index(0) < 1), "only a vector takes a mask"),
        (lambda k, x, y: k.load(x, k.constant([0, 1], i32)), "must be i64x2"),
        (lambda k, x, y: k.append(nodes.System(k.fresh(Type(i64)), "pause", ())), "runtime"),
    ],
)
def test_an_invalid_kernel_is_refused(body, complaint):
    k = KernelBuilder("faulty")
    body(k, k.buffer("x", f32, 4, Access.READ), k.buffer("y", f32, 4, Access.WRITE))
    with pytest.raises(ModelError, match=f"kernel 'faulty' is invalid.*{complaint}"):
        validate(k.finish())


def sketch(body, lanes=4):
    """Two workgroups of `body(k, m)`, where `m` has the buffers and the workgroup's number."""
    k = KernelBuilder("faulty", lanes=lanes)
    m = SimpleNamespace(tile=k.shared("tile", i32, 4), own=k.local("own", i32, 4))
    (m.group,) = k.grid(2)
    for access in (Access.READ, Access.WRITE, Access.UPDATE):
        setattr(m, access.value, k.buffer(access.value, i32, 4, access))
    body(k, m)
    return k.finish()


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (lambda k, m: k.atomic("add", m.read, 0, 1), "read is read-only"),
        (lambda k, m: k.atomic("add", m.write, 0, 1), "write is write-only"),
        (lambda k, m: k.atomic("add", m.own, 0, 1), "is one lane's own"),
        (lambda k, m: k.atomic("mul", m.update, 0, 1), "there is no atomic 'mul'"),
        (lambda k, m: k.atomic("add", m.update, 0, k.index(1)), "is i64, but must be i32"),
        (lambda k, m: k.atomic("add", k.shared("sum", f32, 1), 0, 1), "takes i32 or u32"),
        (lambda k, m: k.shared("rows", f32, Symbol("n")), "its length varies"),
        (lambda k, m: k.local("rows", f32, -1), "has -1 elements"),
    ],
)
def test_a_wrong_use_of_memory_is_refused(body, complaint):
    with pytest.raises(KernelError, match=f"{complaint}.*\nFix: "):
        validate(sketch(body))


@pytest.mark.parametrize("op", nodes.ATOMICS)
def test_atomics_are_allowed_on_shared_and_updated_buffers(op):
    validate(sketch(lambda k, m: k.atomic(op, m.tile, 0, k.atomic(op, m.update, k.lane, 1))))


def test_a_refusal_names_the_statement_its_region_and_the_fix():
    def body(k, m):
        with k.region("outer"), k.region("copy"):
            k.store(m.read, k.lane, k.constant(1, i32))

    with pytest.raises(KernelError) as caught:
        validate(kernel := sketch(body))
    assert str(caught.value) == (
        "kernel 'faulty' is invalid at `read[lane_id] = i32(1)` in region 'outer/copy': read is "
        "read-only.\nFix: declare it with the access 'update', or use another buffer."
    )
    (store,) = caught.value.statements
    assert store is next(x for x in kernel.body if isinstance(x, nodes.Store))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


# Barriers. Each of these gives a value, on which a barrier then depends.


def assigned_in_a_branch(k, condition):
    cell = k.variable(k.index(0))
    with k.when(condition):
        pass
    with k.otherwise():
        cell.value = 1
    return cell.value


def counted(k, stop):
    cell = k.variable(k.index(0))
    with k.loop(0, stop):
        cell.value += 1
    return cell.value


def counted_until(k, stop):
    """The loop is left early, by an assignment under a condition."""
    cell, running = k.variable(k.index(0)), k.variable(k.constant(True, boolean))
    with k.repeat(running):
        cell.value += 1
        with k.when(cell.value > k.index(stop)):
            running.value = False
    return cell.value


def carried_round(k, index):
    """It takes three turns to arrive."""
    first, second, third = (k.variable(k.index(0)) for _ in range(3))
    with k.loop(0, 3):
        third.value, second.value, first.value = second.value, first.value, k.index(index)
    return third.value


def overwritten(k, m):
    cell = k.variable(k.index(k.lane))
    cell.value = k.index(m.group)
    return cell.value


def read_before_it_diverges(k, m):
    before = (cell := k.variable(k.index(m.group))).value
    cell.value = k.index(k.lane)
    return before


def after_a_failure(k, m):
    with k.when(k.index(k.lane) > 2):
        k.fail(0, k.index(k.lane))
    return k.index(m.group)


LANE, CHANGING = "the lane's number", "memory that the kernel can change"
DIVERGENT = {
    "lane": (lambda k, m: k.index(k.lane // 2), LANE),
    "load at the lane": (lambda k, m: k.load(m.read, k.named(3 - k.lane, "n")), LANE),
    "select": (lambda k, m: k.select(k.index(k.lane) < 1, k.index(1), 2), LANE),
    "updated": (lambda k, m: k.load(m.update, 0), CHANGING),
    "shared": (lambda k, m: k.load(m.tile, 0), CHANGING),
    "local": (lambda k, m: k.load(m.own, 0), CHANGING),
    "atomic": (lambda k, m: k.atomic("add", m.update, 0, 1), "the result of .*atomic_add"),
    "branch": (lambda k, m: assigned_in_a_branch(k, k.index(k.lane) < 2), LANE),
    "turns": (lambda k, m: counted(k, k.lane), LANE),
    "early exit": (lambda k, m: counted_until(k, k.lane), LANE),
    "later turn": (lambda k, m: carried_round(k, k.lane), LANE),
}
UNIFORM = {
    "workgroup": lambda k, m: k.index(m.group),
    "scalar": lambda k, m: k.index(Symbol("n")),
    "read-only": lambda k, m: k.load(m.read, m.group),
    "branch": lambda k, m: assigned_in_a_branch(k, k.index(m.group) < 1),
    "turns": lambda k, m: counted(k, m.group),
    "early exit": lambda k, m: counted_until(k, m.group),
    "later turn": lambda k, m: carried_round(k, m.group),
    "overwritten": overwritten,
    "read before": read_before_it_diverges,
    "failure": after_a_failure,
}
CONTROLS = {
    "when": lambda k, value: k.when(value > 0),
    "stop": lambda k, value: k.loop(0, k.bind(value.cast(i64), "n")),
    "start": lambda k, value: k.loop(k.bind(value.cast(i64), "n"), 9),
    "repeat": lambda k, value: k.repeat(k.variable(value > 0)),
}


def barrier_under(control, value, lanes=4):
    def body(k, m):
        with CONTROLS[control](k, value(k, m)), k.loop(0, 2), k.region("meet"):
            k.barrier()

    return sketch(body, lanes)


@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("name", DIVERGENT)
def test_a_barrier_under_divergent_control_is_refused(name, control):
    value, cause = DIVERGENT[name]
    complaint = f"at `barrier` in region 'meet'.*divergent.*depends on .*{cause}.*\nFix: "
    with pytest.raises(KernelError, match=complaint) as caught:
        validate(kernel := barrier_under(control, value))
    barrier, around, _ = caught.value.statements
    assert isinstance(barrier, nodes.Barrier) and around is kernel.body[-1]
    validate(barrier_under(control, value, lanes=1))


@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("name", UNIFORM)
def test_a_barrier_that_all_lanes_reach_together_is_allowed(name, control):
    validate(barrier_under(control, UNIFORM[name]))


def test_a_barrier_is_refused_in_a_loop_that_some_lanes_leave_after_it():
    def body(k, m):
        with k.repeat(running := k.variable(k.constant(True, boolean))):
            k.barrier()
            with k.when(k.index(k.lane) > 0):
                running.value = False

    with pytest.raises(KernelError, match=r"`while v_.*` depends on the lane's number"):
        validate(sketch(body))


# Limits

EXACT = Limits("toy", 4, shared_bytes=16, local_bytes=16, buffers=3, buffer_bytes=16, workgroups=2)


@pytest.mark.parametrize(
    ("limit", "complaint"),
    [
        ("lanes", "4 lanes in a workgroup, and toy allows 3"),
        ("shared_bytes", r"16 bytes of shared memory \(tile_0\), and toy allows 15"),
        ("local_bytes", r"16 bytes of local memory \(own_1\), and toy allows 15"),
        ("buffers", "3 buffers, and toy allows 2"),
        ("buffer_bytes", "16 bytes in read, and toy allows 15"),
        ("workgroups", "2 workgroups, and toy allows 1"),
    ],
)
def test_a_size_may_reach_its_limit_and_not_pass_it(limit, complaint):
    validate(kernel := sketch(lambda k, m: None), EXACT)
    with pytest.raises(KernelError, match=f"it has {complaint}.\nFix: "):
        validate(kernel, EXACT._replace(**{limit: getattr(EXACT, limit) - 1}))


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (lambda k, m: k.load(m.read, 0).cast(f64), "is of f64, which toy lacks"),
        (lambda k, m: k.constant(1, f64).cast(f32), "is of f64, which toy lacks"),
        (lambda k, m: k.shared("wide", f64, 1), "is of f64, which toy lacks"),
        (lambda k, m: k.load(m.tile, 0, 4), "is a vector, and toy has only scalars"),
        (lambda k, m: k.local("row", f32, Symbol("n")), "toy needs a fixed number"),
    ],
)
def test_what_only_some_targets_have_is_refused_for_the_others(body, complaint):
    full = Limits("toy", lanes=4, shared_bytes=64)
    validate(kernel := sketch(body), full)
    with pytest.raises(KernelError, match=complaint):
        validate(kernel, full._replace(local_bytes=64, dtypes=full.dtypes - {f64}, vectors=False))
