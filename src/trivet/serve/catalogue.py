"""The models that are served, by name."""

from __future__ import annotations

import asyncio
import re
import reprlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from trivet.llm.kinds import Kind
from trivet.serve.failures import Failure

_P = ParamSpec("_P")
_T = TypeVar("_T")
_WORKERS = 4
"""Threads for each model, so that a long request does not hold up the short ones."""
_USES: dict[Kind, str] = {
    "graph": "a graph, for /v2/models/NAME/infer",
    "decoder": "a language model, for /v1/chat/completions, /v1/completions and /v1/responses",
    "embedder": "an embedder, for /v1/embeddings",
    "reranker": "a reranker, for /v1/rerank",
    "transcriber": "a transcriber, for /v1/audio/transcriptions",
    "voice": "a voice, for /v1/audio/speech",
}


class Served:
    """`model` is a `Generator` for a decoder, and otherwise of the public class for its kind."""

    def __init__(self, name: str, kind: Kind, model: Any) -> None:
        self.name, self.kind, self.model = name, kind, model
        self.created = int(time.time())
        self._workers = ThreadPoolExecutor(_WORKERS, "trivet-serve")
        self._aside = ThreadPoolExecutor(_WORKERS, "trivet-serve-aside")
        self.calls: set[Future[Any]] = set()
        """Those that wait or run."""

    @property
    def ready(self) -> bool:
        return self.kind != "decoder" or bool(self.model.ready)

    async def call(self, function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Runs it off the event loop. If the caller is cancelled before its turn, it never runs."""
        return await self._result(self._workers.submit(function, *args, **kwargs))

    async def call_aside(self, function: Callable[..., _T], /, *args: object) -> _T:
        """For what may take seconds, on threads that no `call` waits for."""
        return await self._result(self._aside.submit(function, *args))

    async def _result(self, future: Future[_T]) -> _T:
        self.calls.add(future)
        future.add_done_callback(self.calls.discard)
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        for threads in self._workers, self._aside:
            threads.shutdown(wait=False, cancel_futures=True)
        if self.kind == "decoder":
            self.model.close()


class Catalogue:
    """`private` has the paths that no client is to learn, nor any path under them."""

    def __init__(
        self, models: Iterable[Served], private: Iterable[str] = (), aliases: Mapping[str, str] = {}
    ) -> None:
        self._models = {served.name: served for served in models}
        self._known = {alias: self._models[name] for alias, name in aliases.items()} | self._models
        roots = "|".join(re.escape(path) for path in private if path.strip("/")) or "(?!)"
        self._paths = re.compile(rf"(?<![\w.-])(?:{roots})(?![\w-])(?:[^\s'\"]*[\w/])?")

    def __iter__(self) -> Iterator[Served]:
        return iter(self._models.values())

    def find(self, name: str, kind: Kind | None = None) -> Served:
        if (served := self._known.get(name)) is None:
            fitting = ", ".join(repr(x.name) for x in self if kind in (None, x.kind))
            fix = f"use one of {fitting}" if fitting else "serve a model of this kind"
            message = f"the model {reprlib.repr(name)} is not served here.\nFix: {fix}."
            raise Failure(404, message, "model", "model_not_found")
        if kind is not None and served.kind != kind:
            message = f"the model {name!r} is {_USES[served.kind]}.\nFix: name {_USES[kind]}."
            raise Failure(400, message, "model", "model_not_supported")
        return served

    def without_paths(self, message: str) -> str:
        return self._paths.sub("<path>", message)

    def close(self) -> None:
        for served in self:
            served.close()
