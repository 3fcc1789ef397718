"""An encoder between its tokenizer and its head. Texts of like length go through it together."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from trivet.api.checkpoints import Role
from trivet.api.model import Model
from trivet.errors import InputError, ResourceError, UnsupportedError
from trivet.frontends.checkpoints.places import located
from trivet.frontends.families.heads import Activate, Head, Layer
from trivet.llm.embedding import networks
from trivet.llm.embedding.recipe import VECTOR, Recipe, checked_pooling, config_in
from trivet.llm.embedding.tokens import Reader, Tokens
from trivet.runtime.cache.folder import key_of

if TYPE_CHECKING:
    from trivet.api.settings import Settings

CALL_TOKENS = 1024
"""The most in a call of several texts. More would fall out of the processor's caches."""
_MOST_PADDING = 16
"""Tokens in a call. One call more, which reads the weights again, costs about as much."""
_WINDOW = 4096
"""How many texts are held as tokens, and sorted, at a time."""


class Pipeline:
    def __init__(
        self,
        source: str | os.PathLike[str],
        settings: Settings,
        *,
        scores: bool,
        quantize: str | None = None,
        max_tokens: int | None = None,
        pooling: str | None = None,
        normalize: bool | None = None,
    ) -> None:
        poolings = None if pooling is None else checked_pooling(pooling)
        place = located(source)
        self.name, recipe = place.name, Recipe(networks.root_of(place))
        home = recipe.home
        holder = place if place.chosen or networks.export_in(place) else home
        export = networks.export_in(holder)
        if scores and not recipe.scores and (export is None or recipe.is_given):
            raise UnsupportedError(
                f"{self.name} is not a cross-encoder, so it gives no scores.\n"
                f"Fix: use it with trivet.Embedder, or name a model for sequence classification."
            )
        if export and not (scores or poolings or recipe.is_given):
            recipe = Recipe.of_the_original(home) or recipe
        recipe.check(scores)
        self.recipe, classifies = recipe, scores and not recipe.pools
        self.prompts, self._default_prompt = recipe.prompts(), recipe.default_prompt()
        if export is None:
            self.encoder = networks.from_checkpoint(holder, settings, quantize, classifies)
        else:
            self.encoder = networks.from_export(holder, export, home, settings, quantize)
        self.reader = Reader(home, recipe.settings, self.encoder.context, max_tokens)
        as_exported = poolings is None and normalize is not False and recipe.pools_prompts
        self._output, width, pooled = self._chosen_output(classifies, as_exported)
        layers: tuple[Layer, ...] = () if pooled else recipe.layers()
        poolings = () if pooled else poolings or recipe.poolings(width)
        if normalize is None:  # a bare export has lost its modules, and most of those normalize
            normalize = recipe.normalizes if recipe.is_given else bool(export) and not pooled
        self.head = Head(width, poolings, layers, bool(normalize))
        if scores:
            activate = Activate(recipe.activation(config_in(home), self.head.outputs))
            self.head = Head(width, poolings, (*layers, activate), False)
        self.head_frontend = Role(None, self.head.role, self.head)
        self.head_model = Model(self.head_frontend, settings)
        self.fingerprint = key_of(self.encoder.model.fingerprint, self.head_model.fingerprint)

    def _chosen_output(self, classifies: bool, as_exported: bool) -> tuple[str, int, bool]:
        """Its name and width, and whether it has one vector for each text already."""
        encoder = self.encoder
        if classifies:
            spec = encoder.output(2, "logits")
        else:
            spec, whole = encoder.output(3, "last_hidden_state"), encoder.output(2, VECTOR)
            if as_exported and whole and (spec is None or whole.name == VECTOR):
                spec = whole
        if spec is None or not spec.shape or not isinstance(width := spec.shape[-1], int):
            wanted = "logits [texts, labels]" if classifies else "states [texts, tokens, width]"
            raise UnsupportedError(
                f"{self.name} gives {', '.join(map(str, encoder.model.outputs))}, and no {wanted}."
                f"\nFix: use another export, or run this one with trivet.load."
            )
        return spec.name, width, len(spec.shape) == 2

    def prompt(self, text: object, name: object) -> str:
        if text is not None and (name is not None or not isinstance(text, str)):
            raise InputError("a prompt is one str.\nFix: give either that or a prompt_name.")
        if name is None:
            return self._default_prompt if text is None else str(text)
        if not isinstance(name, str) or name not in self.prompts:
            raise InputError(
                f"{self.name} has no prompt named {name!r}.\n"
                f"Fix: use one of {', '.join(self.prompts)}, or give its text as the prompt."
            )
        return self.prompts[name]

    def run(
        self, texts: Iterable[Tokens], count: int, kept: int | None = None
    ) -> tuple[NDArray[np.float32], list[int]]:
        """Each text's vector, and its count of tokens. Only the first `kept` are normalized."""
        vectors, lengths = np.empty((count, self.head.outputs), np.float32), list[int]()
        rest = iter(texts)
        while window := list(islice(rest, _WINDOW)):
            results, own = vectors[len(lengths) :], [len(text.ids) for text in window]
            for group in self._groups(own):
                results[group] = self._vectors([window[n] for n in group], kept)
            lengths += own
        return vectors, lengths

    def _groups(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """The longest come first, so that a lack of memory shows at once."""
        encoder, group, padding = self.encoder, list[int](), 0
        most_padding = _MOST_PADDING if encoder.pads else 0
        for n in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
            if group:
                padding += 0 if encoder.length else lengths[group[0]] - lengths[n]
                full = (len(group) + 1) * (encoder.length or lengths[group[0]]) > CALL_TOKENS
                if full or padding > most_padding or not encoder.shares:
                    yield group
                    group, padding = [], 0
            group.append(n)
        yield group

    def _vectors(self, texts: Sequence[Tokens], kept: int | None) -> NDArray[np.float32]:
        try:
            states = self.encoder.model.run(self.encoder_feeds(texts), [self._output])
            return np.asarray(self.head_model.run(self.head_feeds(texts, states, kept))["vectors"])
        except ResourceError:
            if len(texts) == 1:
                raise
        half = len(texts) // 2
        return np.concatenate([self._vectors(x, kept) for x in (texts[:half], texts[half:])])

    def encoder_feeds(self, texts: Sequence[Tokens]) -> dict[str, NDArray[Any]]:
        longest = self.encoder.length or max(len(text.ids) for text in texts)
        ids, mask, types = planes = np.zeros((3, len(texts), longest), np.int32)
        for row, text in enumerate(texts):
            end = len(text.ids)
            ids[row, :end], mask[row, :end], types[row, :end] = text.ids, 1, text.types
        named = dict(zip(networks.INPUTS, planes, strict=True))
        return {x.name: named[x.name].astype(x.dtype) for x in self.encoder.model.inputs}

    def head_feeds(
        self, texts: Sequence[Tokens], outputs: Mapping[str, NDArray[Any]], kept: int | None = None
    ) -> dict[str, NDArray[Any]]:
        feeds = {"states": outputs[self._output].astype(np.float32, copy=False)}
        if self.head.poolings:
            feeds["first"] = np.array([min(x.skipped, len(x.ids) - 1) for x in texts], np.int32)
            feeds["end"] = np.array([len(x.ids) for x in texts], np.int32)
        if self.head.normalized:
            dimensions = np.arange(self.head.outputs)
            feeds["kept"] = (dimensions < (kept or len(dimensions))).astype(np.float32)
        return feeds
