"""The tuned kernels of language models give the generic bits, and stay inside their buffers."""

import numpy as np
import pytest
from support import data
from support.matrices import CODINGS, FORMATS, random_matrix
from support.oracles import assert_programs_give
from support.programs import DOTTED, TUNED, plan
from support.sketch import Sketch
from support.sweep import seeds

from trivet import ops
from trivet.ir.dtypes import f16, f32, i32
from trivet.ops.matrices import Matrix
from trivet.ops.paged import PAGE, cache_types

ROWS = (1, 7, 16, 45)


def assert_tuned(s, module, kinds, machines, calls):
    baseline, programs = plan(module), {name: plan(module, name) for name in machines}
    for name, program in programs.items():
        wanted = kinds[:1] if name in DOTTED else kinds
        assert {f"{name}.{kind}" for kind in wanted} <= program.providers
    for call in calls:
        assert_programs_give(programs, call, baseline.run(call.inputs))


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("format", FORMATS)
def test_a_projection_has_the_generic_bits(format, seed):
    turn = FORMATS.index(format) + seed
    with Sketch([seed, turn]) as s:
        rows, experts, coded = s.free(ROWS), 3 if turn % 3 == 2 else 1, format in CODINGS
        shape = s.pick([16, 50, 96, 131]), s.pick([64, 320] if coded else [5, 256, 577, 600])
        matrix = Matrix.stacked([random_matrix(s.rng, format, *shape)[0] for _ in range(experts)])
        choices = s.tensor(i32, (rows, 2), lambda rng, shape, _: rng.integers(0, experts, shape))
        y = ops.project(s.tensor(f32, (rows, shape[1])), matrix, choices if experts > 1 else None)
        module = s.module(y + s.tensor(f32, y.shape))
    calls = [s.call(data.special if n == 7 else data.ordinary, {rows: n}) for n in ROWS]
    machines = TUNED + DOTTED * coded
    machines = machines if "q8" in format else machines[turn % 2 :: 2]
    assert_tuned(s, module, ["projections", "blocks"][: 1 + coded], machines, calls)


@pytest.mark.parametrize("format", ["f16", "q8"])
def test_many_rows_go_in_bands(format):
    with Sketch() as s:
        matrix = random_matrix(s.rng, format, 20, 8192)[0]
        module = s.module(ops.project(s.tensor(f32, (s.free([131]), 8192)), matrix))
    assert_tuned(s, module, ["projections"], TUNED[:1], [s.call()])


@pytest.mark.parametrize(
    ("sharers", "depth", "window", "dtype", "longest"),
    [(3, 64, 0, f32, 300), (1, 16, 20, f16, 4200), (7, 80, 270, f32, 600), (32, 32, 0, f16, 40)],
)
def test_paged_attention_has_the_generic_bits(sharers, depth, window, dtype, longest):
    def runs(rng, shape, _):
        return np.cumsum(rng.random(shape) < 0.2) % 3

    def positions(rng, shape, _):
        return (rng.integers(longest) + np.cumsum(rng.choice([1, 1, 1, 150], shape))) % longest

    with Sketch([sharers, *seeds(1)]) as s:
        tokens = s.free([1, 19])
        caches = [s.tensor(dtype, x.shape) for x in cache_types(9, 2, depth, dtype)]
        tables = s.tensor(i32, (3, -(-longest // PAGE)), lambda rng, n, _: rng.integers(0, 9, n))
        place = s.tensor(i32, (tokens,), positions), s.tensor(i32, (tokens,), runs), tables
        q = s.tensor(f32, (tokens, 2, sharers, depth))
        module = s.module(ops.paged_attention(q, caches, place, scale=0.2, window=window))
    calls = [s.call(sizes={tokens: n}) for n in (1, 19, 19)]
    assert_tuned(s, module, ["paged"], TUNED, calls)
