"""`trivet.LLM`."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack, overload

from trivet.api.checkpoints import compiled
from trivet.api.settings import settings
from trivet.errors import Error, ResourceError
from trivet.frontends.checkpoints import Checkpoint, opened
from trivet.frontends.families import Decoder, decoder
from trivet.ir import dtypes
from trivet.llm import answers
from trivet.llm import prompts as reading
from trivet.llm.budget import Footprint, divide
from trivet.llm.chat import Chat
from trivet.llm.engine import Engine, Stats
from trivet.llm.jobs import Job
from trivet.llm.network import Network
from trivet.llm.requests import Completion, Request
from trivet.llm.text import tokenizer_of
from trivet.llm.text.grammars import grammar_of
from trivet.llm.text.streamer import checked_stops
from trivet.llm.text.tokenizer import token_ids as as_token_ids
from trivet.runtime.machine import checked_count

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from trivet.runtime.report import Plan

Prompt: TypeAlias = str | Sequence[int]
Stream: TypeAlias = Generator[answers.Piece, None, None]
_Json: TypeAlias = Mapping[str, Any]
_CACHE_DTYPES = {"f32": dtypes.f32, "f16": dtypes.f16, "float32": dtypes.f32, "float16": dtypes.f16}
_MOST = 2**24
"""Of anything that is counted in tokens or requests."""


class LLM:
    """A language model. Many threads may use one at the same time, and then share its steps.

    Args:
        source: A hub name, a folder, or a `.gguf` or `.safetensors` file.
        threads: How many threads a step may use, as for `load`.
        isa: The most that code may use, as for `load`.
        prefix_cache: Whether a prompt reuses what was computed for another that starts as it does.
        context: The most tokens of a prompt and its answer. By default the model's own.
        memory_limit: The most bytes for the weights, a step and the KV cache together.
        quantize: `"q8_0"` or `"q4_0"`, to quantize the weights while loading.
        chat_template: A Jinja template in place of the model's own.
        draft: `"lookup"`, or a smaller model with the same tokenizer, to decode speculatively.
        draft_tokens: How many tokens are guessed at a time.
        chunk_size: The most tokens of prompts in one step. By default 512, if memory allows.
        max_requests: The most requests in one step. By default 64, if memory allows.
        max_queue: How many more `engine.submit` takes before it refuses any.
        cache_tokens: The size of the KV cache. By default it follows from `memory_limit`.
        cache_dtype: `"f16"` halves the KV cache.

    Of these, only `quantize`, `chat_template` and `cache_dtype` change a token or its probability.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        threads: int | None = None,
        isa: str | None = None,
        prefix_cache: bool = True,
        context: int | None = None,
        memory_limit: int | None = None,
        quantize: str | None = None,
        chat_template: str | None = None,
        draft: str | os.PathLike[str] | None = None,
        draft_tokens: int = 4,
        chunk_size: int | None = None,
        max_requests: int | None = None,
        max_queue: int = 256,
        cache_tokens: int | None = None,
        cache_dtype: str = "f32",
    ) -> None:
        chosen = settings("cpu", isa, threads, memory_limit)
        sizes = partial(
            divide,
            limit=chosen.memory_limit,
            guesses=0 if draft is None else checked_count("draft_tokens", draft_tokens, 64),
            chunk=_counted("chunk_size", chunk_size),
            requests=_counted("max_requests", max_requests),
            cache_tokens=_counted("cache_tokens", cache_tokens),
        )
        max_queue = 0 if max_queue == 0 else checked_count("max_queue", max_queue, _MOST)
        checkpoint = opened(source, quantize)
        self.name = checkpoint.name
        # All that can be refused cheaply is, before any weights are fetched or compiled.
        frontends = [_frontend(checkpoint, cache_dtype, context := _counted("context", context))]
        self.context, self.tokenizer = context or frontends[0].context, tokenizer_of(checkpoint)
        self.chat_format = Chat(checkpoint, self.tokenizer, chat_template)
        if draft is not None and draft != "lookup":
            frontends.append(_frontend(opened(draft), cache_dtype, self.context))
        self._networks = [
            Network(compiled(x.checkpoint, x.role, x, chosen), x.vocabulary, self.context)
            for x in frontends
        ]
        network, helper = self._networks[0], self._networks[1] if frontends[1:] else None
        self._budget = budget = sizes(self._networks, context=self.context)
        for each in self._networks:
            each.allocate(budget.pages)
        self.engine = Engine(
            network, helper, self.tokenizer, budget, prefix_cache=prefix_cache, max_queue=max_queue
        )

    @property
    def fingerprint(self) -> str:
        """A hash of the graph, the weights and the numerics. Equal ones give equal logits."""
        return self._networks[0].model.fingerprint

    def memory(self) -> Footprint:
        """The most bytes that it can come to need: weights, its largest step and a full cache."""
        return self._budget.footprint(self._networks)

    def explain(self) -> Plan:
        """The plan of a step, with the memory of the largest."""
        network, budget = self._networks[0], self._budget
        return network.model.explain(network.shapes(budget.largest, budget.pages))

    def stats(self) -> Stats:
        return self.engine.stats()

    @overload
    def generate(
        self,
        prompts: Prompt | Iterable[Prompt],
        *arguments: Any,
        stream: Literal[False] = False,
        **options: Any,
    ) -> list[Completion]: ...

    @overload
    def generate(
        self,
        prompts: Prompt | Iterable[Prompt],
        *arguments: Any,
        stream: Literal[True],
        **options: Any,
    ) -> Stream: ...

    def generate(  # type: ignore[misc]
        self,
        prompts: Prompt | Iterable[Prompt],
        max_tokens: int | None = 64,
        temperature: float = 0.0,
        seed: int | Sequence[int | None] | None = None,
        ignore_eos: bool = False,
        *,
        stop: str | Sequence[str] | None = None,
        response_format: _Json | None = None,
        stream: bool = False,
        **options: Unpack[reading.Options],
    ) -> list[Completion] | Stream:
        """Continues each prompt, a string or a list of tokens, just as it would alone.

        A prompt that fails gets a completion with its `error`, and the others go on. If none is
        left, the first error is raised.
        """
        sampling = reading.sampling(temperature, options, grammar_of(response_format))
        given, stops, jobs = reading.listed(prompts), checked_stops(stop), list[Job]()
        for prompt, own in zip(given, reading.seeds(seed, len(given)), strict=True):
            blank = Request((), replace(sampling, seed=own), max_tokens, stops, ignore_eos)
            try:
                tokens = self.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
                request = replace(blank, prompt=as_token_ids(tokens))
                lazy = len(jobs) >= self._budget.requests
                jobs.append(self.engine.admission.generation(request, lazy=lazy))
            except Error as error:
                jobs.append(Job((), 0))
                jobs[-1].fail(error)
        answers.raise_if_all_failed(jobs)
        return (answers.pieces if stream else answers.completions)(self.engine, jobs)

    @overload
    def chat(
        self,
        messages: Sequence[_Json],
        *arguments: Any,
        stream: Literal[False] = False,
        **options: Any,
    ) -> Completion: ...

    @overload
    def chat(
        self, messages: Sequence[_Json], *arguments: Any, stream: Literal[True], **options: Any
    ) -> Stream: ...

    def chat(  # type: ignore[misc]
        self,
        messages: Sequence[_Json],
        max_tokens: int | None = 64,
        temperature: float = 0.0,
        seed: int | None = None,
        ignore_eos: bool = False,
        *,
        stop: str | Sequence[str] | None = None,
        tools: Sequence[_Json] | None = None,
        tool_choice: str | _Json | None = None,
        parallel_tool_calls: bool | None = None,
        response_format: _Json | None = None,
        template_options: _Json | None = None,
        stream: bool = False,
        **options: Unpack[reading.Options],
    ) -> Completion | Stream:
        """The next message of a conversation. Messages, tools and formats are in OpenAI's form."""
        variables = reading.variables(template_options)
        prepared = self.chat_format.prepare(
            messages, tools, tool_choice, response_format, parallel_tool_calls, **variables
        )
        sampling = replace(reading.sampling(temperature, options, prepared.grammar), seed=seed)
        prompt, stops = tuple(prepared.prompt_ids), checked_stops(stop)
        job = self.engine.admission.generation(
            Request(prompt, sampling, max_tokens, stops, ignore_eos)
        )
        if stream:
            return answers.parsed_pieces(answers.pieces(self.engine, [job]), prepared)
        return answers.parsed(answers.completions(self.engine, [job])[0], prepared)

    def logits(self, token_ids: Sequence[int]) -> NDArray[np.float32]:
        """For each position, the logits of the next token: the very bits that `generate` sees."""
        job = self.engine.admission.scoring(as_token_ids(token_ids))
        answers.completions(self.engine, [job])
        return job.logits

    def __repr__(self) -> str:
        return f"<trivet.LLM {self.name}, with a context of {self.context:,} tokens>"


def _frontend(checkpoint: Checkpoint, cache_dtype: str, context: int | None) -> Decoder:
    if (dtype := _CACHE_DTYPES.get(str(cache_dtype))) is None:
        raise ResourceError(f"cache_dtype is {cache_dtype!r}.\nFix: use 'f32' or 'f16'.")
    frontend = decoder(checkpoint, dtype)
    if context is not None and context > frontend.context:
        raise ResourceError(
            f"context is {context:,}, but {checkpoint.name} takes {frontend.context:,} tokens at "
            f"most.\nFix: pass context={frontend.context} or less."
        )
    return frontend


def _counted(name: str, given: int | None) -> int | None:
    return None if given is None else checked_count(name, given, _MOST)
