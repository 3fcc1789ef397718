"""What every model that generates text has in common: one step over a paged cache of keys."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from trivet import ops
from trivet.frontends.checkpoints import Checkpoint
from trivet.frontends.families.config import Config
from trivet.frontends.families.layers import Ports, Weights, linear
from trivet.ir.dtypes import DType, i32
from trivet.ir.graph import Module, Value
from trivet.ir.sizes import Sizes
from trivet.ops.matrices import Matrix
from trivet.ops.paged import cache_types, remember

MOST_LAYERS = MOST_DEPTH = 4096
"""Far above any model's. These two cost time before a tensor's shape can contradict them."""
_GRAIN = 8
"""Heads are padded to whole vectors. Generic attention would copy the keys for every token."""


class Decoder(ABC):
    """A front end, which gives the graph of one `Step`. A family fills in `read` and `logits`."""

    defaults: ClassVar[Mapping[str, Any]] = {}
    """What transformers takes for the keys that a config leaves out."""

    layers: int
    heads: int
    """Of keys and values."""
    depth: int
    """Of one head."""
    vocabulary: int
    context: int
    tied: bool
    """Whether the table of embeddings is also the last layer."""

    def __init__(self, checkpoint: Checkpoint, config: Config, cache_dtype: DType) -> None:
        self.checkpoint, self.cache_dtype = checkpoint, cache_dtype
        self.family: str = config.values["model_type"]
        config.expect(is_causal=True, add_cross_attention=False, per_layer_config={})
        self.read(config.over(self.defaults))

    @property
    def role(self) -> str:
        """All that decides the graph, besides the checkpoint."""
        return f"decoder with a cache of {self.cache_dtype}"

    @property
    def cache_depth(self) -> int:
        return self.depth + -self.depth % _GRAIN

    @abstractmethod
    def read(self, config: Config) -> None:
        """Sets the attributes above, and refuses a config that `logits` would not be true to."""

    @abstractmethod
    def logits(self, step: Step, weights: Weights) -> Value:
        """Of the wanted tokens."""

    def __call__(self, sizes: Sizes) -> Module:
        with Ports(sizes) as ports:
            step = Step(ports, self)
            logits = self.logits(step, Weights(self.checkpoint))
            return ports.module({"logits": logits}, step.caches)

    def embedded(self, table: Weights, step: Step, width: int) -> tuple[Value, Matrix | None]:
        """The tokens' rows, and for `scores` the table, if it is also the last layer.

        A tied checkpoint may keep either of the two, or both. If they differ, as after a head was
        trained on its own, transformers unties them.
        """
        tied, head = self.tied, Weights(self.checkpoint, "lm_head")
        if tied and "weight" in head:
            if "weight" in table:
                tied = self.checkpoint.equal((table / "weight").name, (head / "weight").name)
            else:
                table = head
        matrix = (_in_bytes(table) if tied else table).matrix(self.vocabulary, width)
        with table.at():
            return ops.look_up(matrix, step.tokens), matrix if tied else None

    def scores(self, head: Weights, x: Value, table: Matrix | None) -> Value:
        if table is None:
            return linear(_in_bytes(head), x, self.vocabulary)
        with head.at():
            return ops.project(x, table)


class Step:
    """The inputs of one call, in which the tokens of any number of sequences lie side by side."""

    def __init__(self, ports: Ports, decoder: Decoder) -> None:
        self.tokens = ports.named("tokens", i32, "tokens")
        self.positions = ports.named("positions", i32, "tokens")
        owners = ports.named("owners", i32, "tokens")
        self._place = self.positions, owners, ports.named("tables", i32, "sequences", "width")
        self._wanted, self._last = ports.named("wanted", i32, "rows"), decoder.layers - 1
        types = cache_types(1, decoder.heads, decoder.cache_depth, decoder.cache_dtype)
        self.caches = {
            name: ports.named(name, type.dtype, "pages", *type.shape[1:])
            for layer in range(decoder.layers)
            for name, type in zip(_cache_names(layer), types, strict=True)
        }

    def attend(
        self, layer: int, q: Value, k: Value, v: Value, scale: float, window: int = 0
    ) -> Value:
        """Of `[tokens, heads, depth]` each. It adds to the cache, and gives the `needed` rows."""
        (tokens, heads, depth), (keys, values) = k.shape, _cache_names(layer)
        if (wide := self.caches[values].shape[-1]) != depth:
            q, k, v = (
                ops.concat([x, ops.full((*x.shape[:2], wide - depth), 0, x.dtype)], 2)
                for x in (q, k, v)
            )
        caches = remember((self.caches[keys], self.caches[values]), k, v, self._place)
        self.caches[keys], self.caches[values] = caches
        shared = ops.reshape(q, (tokens, heads, q.shape[1] // heads, wide))
        mixed = ops.paged_attention(shared, caches, self._place, scale=scale, window=window)
        mixed = ops.narrow(mixed, 3, 0, depth)
        return self.needed(layer, ops.reshape(mixed, (tokens, q.shape[1] * depth)))

    def needed(self, layer: int, x: Value) -> Value:
        """The rows that matter after a layer's attention. After the last, only the wanted do."""
        return ops.take(x, self._wanted, 0) if layer == self._last else x


def _in_bytes(head: Weights) -> Weights:
    """`quantize` leaves the last layer 8 bits. In 4, it costs GPT-2 more than all others do."""
    if (whole := head.checkpoint).quantize is None:
        return head
    return Weights(replace(whole, quantize="q8_0", open_weights=lambda: whole.weights), head.name)


def _cache_names(layer: int) -> tuple[str, str]:
    return f"keys.{layer}", f"values.{layer}"
