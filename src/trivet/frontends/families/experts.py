"""A mixture of experts: each token goes through the few gated MLPs that a router picks for it."""

from __future__ import annotations

from dataclasses import dataclass

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.frontends.families.layers import Activation, Weights, along
from trivet.ir.dims import Dim
from trivet.ir.graph import Value
from trivet.ops.matrices import Matrix


@dataclass(frozen=True)
class Mixture:
    experts: int
    chosen: int
    """How many each token goes through."""
    inner: int
    renormalizes: bool
    """Whether the shares of the chosen add up to 1."""
    activation: Activation

    def __call__(self, weights: Weights, x: Value) -> Value:
        with (router := weights / "gate").at():
            # It is never quantized: it is small, and an error in it swaps a whole expert.
            matrix = Matrix.plain(router.array("weight", self.experts, x.shape[-1]))
            choices, shares = self._routed(ops.project(x, matrix))
        with (experts := weights / "experts").at():
            gate = self.activation(self._through(experts, "gate_proj", x, choices, self.inner))
            gated = self._through(experts, "up_proj", x, choices, self.inner) * gate
            y = self._through(experts, "down_proj", gated, choices, x.shape[-1])
            return ops.reduce(y * along(y, shares), ops.SUM, [1])

    def _routed(self, scores: Value) -> tuple[Value, Value]:
        """The experts of each token and their shares, `[tokens, chosen]`."""
        choices = ops.argsort(scores, 1, descending=True, count=self.chosen)
        if self.renormalizes:
            return choices, ops.softmax(ops.gather(scores, [choices], [0, None]))
        return choices, ops.gather(ops.softmax(scores), [choices], [0, None])

    def _through(
        self, experts: Weights, part: str, x: Value, choices: Value, outputs: Dim
    ) -> Value:
        each = [(experts / n / part).matrix(outputs, x.shape[-1]) for n in range(self.experts)]
        if (matrix := Matrix.stacked(each)) is None:
            raise UnsupportedError(
                f"in {experts.checkpoint.name}, the experts of {experts.name} differ in how their "
                f"{part} is stored.\nFix: use a checkpoint that quantizes them all alike."
            )
        return ops.project(x, matrix, choices)
