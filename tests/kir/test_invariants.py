"""What is the same in every workgroup is worked out once, by the launch."""

from trivet.ir import dims, dtypes
from trivet.ir.dims import Symbol
from trivet.kir.builder import KernelBuilder
from trivet.kir.invariants import with_invariants
from trivet.kir.nodes import Access

N = Symbol("n", 1)


def invariants_of(formula):
    k = KernelBuilder("fill")
    out = k.buffer("out", dtypes.i64, N, Access.WRITE)
    with k.loop(0, N) as i:
        k.store(out, i, k.index(formula(i)))
    return set(with_invariants(k.finish()).invariants)


def test_the_outermost_formulas_in_the_scalars_alone_are_taken():
    share = dims.minimum(N // 3, 9)
    assert invariants_of(lambda i: (i + N % 5) // share + N * i) == {share, N % 5}


def test_a_formula_that_could_wrap_stays_in_the_kernel():
    assert invariants_of(lambda i: (N * 2**62 + N // 2) % 7) == {N // 2}
