"""Races `trivet.jit` against `jax.jit` on ten programs, and against NumPy on a fused chain."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

import trivet
from benchmarks.programs import NUMPY, PROGRAMS, jax_library

_TURN = 0.1
"""The seconds for which one engine runs before the next does."""
_KINDS = ("Value", "Gradient", "Hessian times vector")


def forms(engine: Any, function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """The three that are timed, for `trivet` or `jax`. The direction is the parameters' own."""

    def curvature(parameters: Any, data: Any) -> Any:
        slope = engine.grad(lambda at: function(at, data))
        return engine.jvp(slope, (parameters,), (parameters,))[1]

    return list(map(engine.jit, (function, engine.value_and_grad(function), curvature)))


def race(calls: Sequence[Callable[[], Any]], rounds: int) -> list[float]:
    """The median seconds of each, over turns that they take in alternation."""
    found: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, found, strict=True):
            time.sleep(0.02)  # the last one's threads stop spinning
            call()
            count, began = 0, time.perf_counter()
            while (spent := time.perf_counter() - began) < _TURN:
                call()
                count += 1
            times.append(spent / count)
    return list(map(statistics.median, found))


def _first(call: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def _error(found: Any, wanted: Any) -> float:
    pairs = zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True)
    return max(float(abs(a - np.asarray(b)).max() / abs(np.asarray(b)).max()) for a, b in pairs)


def _programs(names: Sequence[str], rounds: int) -> Iterator[str]:
    yield f"| Program | dtype | {' | '.join(f'{kind} ms | Speed' for kind in _KINDS)} | Error |"
    yield "| --- " * 9 + "|"
    library, speeds, compiles = jax_library(), [], []
    for name in names:
        program, cells, errors = PROGRAMS[name], [], []
        inputs = program.inputs()
        placed = jax.device_put(inputs)
        pairs = zip(forms(trivet, program.on(NUMPY)), forms(jax, program.on(library)), strict=True)
        for ours, theirs in pairs:
            calls = (
                lambda f=ours, x=inputs: f(*x),
                lambda f=theirs, x=placed: jax.block_until_ready(f(*x)),
            )
            (found, own), (wanted, other) = map(_first, calls)
            errors.append(_error(found, wanted))
            compiles.append(other / own)
            own, other = race(calls, rounds)
            speeds.append(other / own)
            cells.append(f"{1e3 * own:.3g} | **{other / own:.2f}**")
        kind = np.dtype(program.dtype).name
        yield f"| `{name}` | {kind} | {' | '.join(cells)} | {max(errors):.0e} |"
    means = (statistics.geometric_mean(speeds[n :: len(_KINDS)]) for n in range(len(_KINDS)))
    yield f"| Geometric mean | | {' | '.join(f'| **{mean:.2f}**' for mean in means)} | |"
    yield f"\nJAX's first call takes {statistics.geometric_mean(compiles):.2f} times as long."


def chain(x: Any, y: Any, np: Any = np) -> Any:
    return np.where(x > 0, np.sqrt(x * x + y * y), 0.5 * x - y) * np.exp(-y * y) + 2 * x


def _small_things(rounds: int) -> Iterator[str]:
    yield "\n| Call | trivet | NumPy | `jax.jit` | `jax.jit`, from NumPy's arrays |"
    yield "| --- " * 5 + "|"
    ours, theirs = trivet.jit(chain), jax.jit(lambda x, y: chain(x, y, jax.numpy))
    for count, dtype, unit in ((1 << 22, "f4", "ms"), (1 << 22, "f8", "ms"), (4, "f8", "µs")):
        arrays = list(np.random.default_rng(0).standard_normal((2, count)).astype(dtype))
        placed = jax.device_put(arrays)
        calls = (
            lambda x=arrays: ours(*x),
            lambda x=arrays: chain(*x),
            lambda x=placed: theirs(*x).block_until_ready(),
            lambda x=arrays: theirs(*x).block_until_ready(),
        )
        times = (
            f"{seconds * (1e3 if unit == 'ms' else 1e6):.3g} {unit}"
            for seconds in race(calls, rounds)
        )
        yield f"| The chain on {count:,} {np.dtype(dtype).name} | {' | '.join(times)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tracing", description=__doc__)
    parser.add_argument("--program", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    for table in (_programs(args.program, args.rounds), _small_things(args.rounds)):
        for line in table:
            print(line, flush=True)


if __name__ == "__main__":
    main()
