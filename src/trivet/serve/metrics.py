"""What `/metrics` tells Prometheus. No label's value comes from a client."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from trivet.llm.requests import Event, Request, Token
from trivet.serve.generators import Generator, Stream
from trivet.serve.queue import Queue

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_SIZES = (1, 2, 4, 8, 16, 32, 64)
_WINDOW = 10
"""Seconds over which tokens are averaged."""
_GAUGES = {
    "queued": ("engine_queued_requests", "Sequences that wait for the engine"),
    "running": ("engine_running_requests", "Sequences that hold pages"),
    "batch_requests": ("engine_batch_size", "Sequences in the last step"),
    "batch_tokens": ("engine_batch_tokens", "Tokens in the last step"),
    "pages": ("kv_pages", "Pages of the KV cache"),
    "pages_used": ("kv_pages_used", "Pages that requests hold"),
    "pages_cached": ("kv_pages_cached", "Pages that only keep a prefix"),
    "replicas": ("replicas", "Replicas that are alive"),
    "replicas_wanted": ("replicas_wanted", "Replicas that there should be"),
}
_COUNTERS = {
    "steps": ("engine_steps", "Steps taken"),
    "preemptions": ("engine_preemptions", "Sequences that had to give their pages back"),
    "generated_tokens": ("generated_tokens", "Tokens of answers"),
    "computed_tokens": ("computed_tokens", "Tokens that went through the model"),
    "cached_tokens": ("cached_tokens", "Tokens of prompts that the prefix cache had"),
    "replicas_lost": ("replicas_lost", "Replicas that died or fell silent"),
    "replicas_refused": ("replicas_refused", "Replacements that did not start, or differed"),
    "failovers": ("failovers", "Sequences that outlived their replica"),
    "given_up": ("given_up", "Sequences that too many replicas died with"),
}
"""By their fields in the engine's `Stats`, or in those that only a cluster's have."""


class Metrics(Collector):
    def __init__(self, queue: Queue) -> None:
        self._registry = registry = CollectorRegistry()
        self._generators: dict[str, _Metered] = {}
        own: dict[str, Any] = {"namespace": "trivet", "registry": registry}
        self._requests = Counter("requests", "Requests that ended", ["route", "status"], **own)
        self._latency = Histogram(
            "request_seconds", "From headers to the last byte", ["route"], buckets=_SECONDS, **own
        )
        self._batches = Histogram(
            "batch_size", "Requests merged for a graph", ["model", "form"], buckets=_SIZES, **own
        )
        self._first = Histogram(
            "time_to_first_token_seconds", "With the wait", ["model"], buckets=_SECONDS, **own
        )
        Gauge("queue_requests", "That wait or run", **own).set_function(lambda: queue.requests)
        Gauge("queue_bytes", "Of the bodies held", **own).set_function(lambda: queue.bytes)
        Gauge("queue_limit", "The most requests that wait or run", **own).set(queue.limit)
        ProcessCollector(registry=registry)
        registry.register(self)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def answered(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._latency.labels(route).observe(seconds)

    def merged(self, model: str, form: str, size: int) -> None:
        self._batches.labels(model, form).observe(size)

    def metered(self, model: str, generator: Generator) -> Generator:
        """The same generator, whose tokens are now timed and counted."""
        self._generators[model] = _Metered(generator, self._first.labels(model))
        return self._generators[model]

    def collect(self) -> Iterator[Metric]:
        stats = {model: generator.stats() for model, generator in self._generators.items()}
        for table, kind in (_GAUGES, GaugeMetricFamily), (_COUNTERS, CounterMetricFamily):
            for field, (name, meaning) in table.items():
                if values := {m: getattr(x, field) for m, x in stats.items() if hasattr(x, field)}:
                    yield _family(kind, name, meaning, values)
        shares = {model: x.pages_used / max(x.pages, 1) for model, x in stats.items()}
        yield _family(GaugeMetricFamily, "kv_usage_ratio", "The share of pages in use", shares)
        rates = {model: generator.rate() for model, generator in self._generators.items()}
        yield _family(GaugeMetricFamily, "tokens_per_second", f"Over {_WINDOW} seconds", rates)


class _Metered:
    def __init__(self, generator: Generator, first: Histogram) -> None:
        self._generator, self.first = generator, first
        self._counts: deque[list[int]] = deque(maxlen=_WINDOW)
        """Each of the last seconds that had tokens, and how many."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)

    def start(self, request: Request) -> Stream:
        return _MeteredStream(self._generator.start(request), self)

    def count(self) -> None:
        second = int(time.monotonic())
        if not self._counts or self._counts[-1][0] != second:
            self._counts.append([second, 0])
        self._counts[-1][1] += 1

    def rate(self) -> float:
        now = time.monotonic()
        start = int(now) - _WINDOW + 1
        return sum(count for second, count in self._counts if second >= start) / (now - start)


class _MeteredStream:
    def __init__(self, stream: Stream, meter: _Metered) -> None:
        self._stream, self._events, self._meter = stream, aiter(stream), meter
        self._start: float | None = time.perf_counter()

    def __aiter__(self) -> _MeteredStream:
        return self

    async def __anext__(self) -> Event:
        event = await anext(self._events)
        if isinstance(event, Token):
            self._meter.count()
            if self._start is not None:
                self._meter.first.observe(time.perf_counter() - self._start)
                self._start = None
        return event

    def cancel(self) -> None:
        self._stream.cancel()


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    values: dict[str, float],
) -> Metric:
    family = kind(f"trivet_{name}", meaning, labels=["model"])
    for model, value in values.items():
        family.add_metric([model], value)
    return family
