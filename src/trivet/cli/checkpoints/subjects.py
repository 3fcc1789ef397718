"""For each kind of checkpoint: its graphs, its facts, and the work by which it is timed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

import trivet
from trivet import InputError, Model, Plan
from trivet.api.checkpoints import Role
from trivet.api.compiler import Frontend
from trivet.api.settings import settings
from trivet.cli import options
from trivet.cli.checkpoints import refuse
from trivet.cli.feeds import seeded
from trivet.frontends.checkpoints import opened
from trivet.frontends.families import decoder
from trivet.frontends.families.whisper import Whisper
from trivet.llm.embedding.pipeline import CALL_TOKENS, Pipeline
from trivet.llm.embedding.tokens import Tokens
from trivet.llm.kinds import Kind
from trivet.llm.pages import pages_for
from trivet.ops.paged import PAGE

Feeds = dict[str, Any]
_DEFAULTS = {"target": "cpu", "isa": None, "threads": None, "memory_limit": None}
_PROMPT, _TEXT, _GENERATED, _REQUESTS = 512, 128, 64, 16


@dataclass(frozen=True)
class Trial:
    phase: str
    requests: int
    tokens: int | None
    """Of each request."""
    run: Callable[[], object]


class Subject(ABC):
    def __init__(self, args: Namespace, kind: Kind) -> None:
        self.args, self.kind = args, kind
        # `check` has no settings, and those of a stage may be another machine's.
        own = "target" in args and not getattr(args, "stage", None)
        self.options: dict[str, Any] = options.keywords(args) if own else dict(_DEFAULTS)
        self.settings = settings(**self.options)

    @property
    @abstractmethod
    def graphs(self) -> Mapping[str, Frontend]:
        """By the name of each part. The one that does the most work comes first."""

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """It loads the model as its own class would, so it raises what that would."""

    @abstractmethod
    def plan(self, part: str) -> Plan:
        """With the memory of its largest call."""

    @abstractmethod
    def trials(self) -> list[Trial]: ...

    @abstractmethod
    def calls(self) -> dict[str, tuple[str, Feeds]]:
        """For each phase that is profiled, its part and the inputs of one call."""

    def part(self) -> str:
        if (name := self.args.part or next(iter(self.graphs))) not in self.graphs:
            raise InputError(
                f"{self.args.model!r} has no part {name!r}.\nFix: use {' or '.join(self.graphs)}."
            )
        return name

    def count(self, option: str, usual: int, most: int) -> int:
        if (given := getattr(self.args, option)) is not None and given > most:
            raise InputError(
                f"--{option} is {given:,}, which is past the model's context.\n"
                f"Fix: give {most:,} or fewer."
            )
        return int(given or min(usual, most))

    @property
    def crowds(self) -> list[int]:
        return sorted({1, self.args.requests or _REQUESTS})


class _Decoder(Subject):
    def __init__(self, args: Namespace, kind: Kind) -> None:
        super().__init__(args, kind)
        if self.options.pop("target") != "cpu":
            raise InputError("a language model runs on the CPU.\nFix: leave out --target.")
        self._family = decoder(opened(args.model, args.quantize))

    @cached_property
    def graphs(self) -> Mapping[str, Frontend]:
        return {"decoder": Role(self._family.checkpoint, self._family.role, self._family)}

    @cached_property
    def _llm(self) -> trivet.LLM:
        args, requests = self.args, getattr(self.args, "requests", None)
        own = {"quantize": args.quantize, "context": args.context, "max_requests": requests}
        return trivet.LLM(args.model, prefix_cache=False, **own, **self.options)

    def facts(self) -> dict[str, Any]:
        family, llm = self._family, self._llm
        return {
            "family": family.family,
            "layers": family.layers,
            "vocabulary": family.vocabulary,
            "context": llm.context,
            "tokenizer": bool(llm.tokenizer.size),
            "cache_tokens": llm.stats().pages * PAGE,
        }

    def plan(self, part: str) -> Plan:
        return replace(self._llm.explain(), memory=self._llm.memory())

    def _lengths(self) -> tuple[int, int]:
        most = max(self._llm.context - 1, 1)
        return self.count("tokens", _PROMPT, most), self.count("generate", _GENERATED, most)

    def trials(self) -> list[Trial]:
        """After a prompt of one token, every step decodes. A crowd shares the tokens to prefill."""
        prompt, generated = self._lengths()

        def run(requests: int, length: int, answer: int) -> None:
            prompts = _drawn(self._family.vocabulary, requests, length).tolist()
            for completion in self._llm.generate(prompts, answer, ignore_eos=True):
                if completion.error is not None:
                    raise completion.error

        shares = {n: max(prompt // n, 1) for n in self.crowds}
        return [
            *(Trial("prefill", n, each, partial(run, n, each, 1)) for n, each in shares.items()),
            *(Trial("decode", n, generated, partial(run, n, 1, generated)) for n in self.crowds),
        ]

    def calls(self) -> dict[str, tuple[str, Feeds]]:
        prompt, generated = self._lengths()
        steps = {"prefill": self._step(0, prompt), "decode": self._step(generated // 2, 1)}
        return {phase: ("decoder", feeds) for phase, feeds in steps.items()}

    def _step(self, start: int, count: int) -> Feeds:
        pages, model = pages_for(start + count), Model(self.graphs["decoder"], self.settings)
        places = {
            "tokens": _drawn(self._family.vocabulary, count),
            "positions": np.arange(start, start + count, dtype=np.int32),
            "owners": np.zeros(count, np.int32),
            "tables": np.arange(pages, dtype=np.int32)[None],
            "wanted": np.array([count - 1], np.int32),
        }
        caches = [x for x in model.inputs if x.name not in places]
        return places | {x.name: np.zeros(_shape(x, pages), x.dtype) for x in caches}


class _Encoder(Subject):
    def __init__(self, args: Namespace, kind: Kind) -> None:
        super().__init__(args, kind)
        refuse(args, ("generate",), "generates nothing")

    @cached_property
    def _pipeline(self) -> Pipeline:
        own = {"quantize": self.args.quantize, "max_tokens": self.args.context}
        return Pipeline(self.args.model, self.settings, scores=self.kind == "reranker", **own)

    @property
    def graphs(self) -> Mapping[str, Frontend]:
        return {"encoder": self._pipeline.encoder.frontend, "head": self._pipeline.head_frontend}

    def facts(self) -> dict[str, Any]:
        head, facts = self._pipeline.head, {"context": self._pipeline.reader.limit}
        if self.kind == "reranker":
            return facts | {"labels": head.outputs}
        pooling = ", ".join(head.poolings) or "in the export"
        return facts | {"width": head.outputs, "pooling": pooling, "normalized": head.normalized}

    def plan(self, part: str) -> Plan:
        pipeline, limit = self._pipeline, self._pipeline.reader.limit
        texts = self._texts(max(CALL_TOKENS // limit, 1) if pipeline.encoder.shares else 1, limit)
        feeds = pipeline.encoder_feeds(texts)
        if part == "encoder":
            return pipeline.encoder.model.explain(feeds)
        head = pipeline.head_model
        sizes = dict(zip(("texts", "tokens"), feeds["input_ids"].shape, strict=True))
        shapes = {x.name: tuple(sizes.get(str(n), n) for n in x.shape or ()) for x in head.inputs}
        return head.explain(shapes)

    def trials(self) -> list[Trial]:
        length, run = self._length(), self._pipeline.run
        return [
            Trial("encode", n, length, partial(run, self._texts(n, length), n)) for n in self.crowds
        ]

    def calls(self) -> dict[str, tuple[str, Feeds]]:
        return {"encode": ("encoder", self._pipeline.encoder_feeds(self._texts(1, self._length())))}

    def _length(self) -> int:
        return self.count("tokens", _TEXT, self._pipeline.reader.limit)

    def _texts(self, count: int, length: int) -> list[Tokens]:
        return list(map(Tokens, _drawn(self._pipeline.reader.size, count, length)))


class _Transcriber(Subject):
    def __init__(self, args: Namespace, kind: Kind) -> None:
        super().__init__(args, kind)
        refuse(args, ("context", "tokens", "generate", "requests"), "reads windows of sound")
        self._checkpoint = opened(args.model, args.quantize)
        self._whisper = Whisper(self._checkpoint)

    @cached_property
    def graphs(self) -> Mapping[str, Frontend]:
        parts = sorted(self._whisper.parts.items(), key=lambda pair: pair[0] != "encoder")
        return {name: Role(self._checkpoint, part.role, part) for name, part in parts}

    @cached_property
    def _models(self) -> dict[str, Model]:
        return {name: Model(graph, self.settings) for name, graph in self.graphs.items()}

    def facts(self) -> dict[str, Any]:
        whole = trivet.Transcriber(self.args.model, quantize=self.args.quantize, **self.options)
        return {"vocabulary": self._whisper.vocabulary, "languages": len(whole.languages)}

    def plan(self, part: str) -> Plan:
        model = self._models[part]
        return model.explain({x.name: _shape(x, 1) for x in model.inputs})

    def trials(self) -> list[Trial]:
        tokens = {"encoder": None, "decoder": 1}
        return [
            Trial(phase, 1, tokens[part], partial(self._models[part].run, feeds))
            for phase, (part, feeds) in self.calls().items()
        ]

    def calls(self) -> dict[str, tuple[str, Feeds]]:
        def call(part: str) -> tuple[str, Feeds]:
            specs = self._models[part].inputs
            return part, seeded(specs, {x.name: _shape(x, 1) for x in specs})

        return {"encode": call("encoder"), "decode": call("decoder")}


SUBJECTS: dict[Kind, type[Subject]] = {
    "decoder": _Decoder,
    "embedder": _Encoder,
    "reranker": _Encoder,
    "transcriber": _Transcriber,
}


def _drawn(vocabulary: int, *shape: int) -> Any:
    return np.random.RandomState(0).randint(vocabulary, size=shape, dtype=np.int32)


def _shape(spec: trivet.TensorSpec, free: int) -> tuple[int, ...]:
    return tuple(n if isinstance(n, int) else free for n in spec.shape or ())
