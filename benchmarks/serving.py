"""Soaks `trivet serve` with streams that come and go, and races it against the engine alone.

    python -m benchmarks.serving [MODEL] [--only soak|throughput] [--seconds 120] [--streams 64]

It fails if an answer differs from the one served alone, on any error, if a page is not returned,
if memory grows, if the soak preempts nothing,
or if HTTP gets under 90% of the engine's tokens a second.
"""

from __future__ import annotations

import argparse
import http.client
import json
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

import trivet
from benchmarks.report import digits, header, row

MODEL, SHARE, ALLOWED_MB = "HuggingFaceTB/SmolLM2-135M-Instruct", 0.9, 16
_TOPICS = "the sea", "a lighthouse", "bread", "the moon", "an old map", "winter", "bees", "a bridge"
_STAGES, _PATIENCE = 8, 600
Json = dict[str, Any]


class Refused(Exception):
    pass


@dataclass(frozen=True)
class Client:
    """As light as one can be, since it shares the machine with the server."""

    port: int

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=_PATIENCE)

    def send(self, request: Json, stream: bool) -> http.client.HTTPConnection:
        path = "/v1/chat/completions" if "messages" in request else "/v1/completions"
        body = json.dumps(request | {"model": "model", "stream": stream})
        connection = self.connect()
        connection.request("POST", path, body, {"Content-Type": "application/json"})
        return connection

    def choices(self, request: Json) -> Iterator[Json]:
        with closing(self.send(request, True)) as connection, connection.getresponse() as response:
            if response.status != 200:
                raise Refused(f"status {response.status}")
            for line in response:
                if line.startswith(b"data: [DONE]"):
                    return
                if line.startswith(b"data: "):
                    if "error" in (event := json.loads(line[6:])):
                        raise Refused("an error in a stream")
                    yield from event["choices"]
        raise Refused("a stream cut short")

    def answer(self, request: Json) -> tuple[str, list[float], str]:
        """Its text, log-probabilities and reason for ending."""
        text, logprobs, reason = "", [], ""
        for choice in self.choices(request):
            text += choice.get("text") or choice.get("delta", {}).get("content") or ""
            own = choice.get("logprobs") or {}
            logprobs += own.get("token_logprobs") or [
                x["logprob"] for x in own.get("content") or ()
            ]
            reason = choice.get("finish_reason") or reason
        return text, logprobs, reason

    def metrics(self) -> Counter[str]:
        """By name, or for requests by the class of their status."""
        with closing(self.connect()) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        sums: Counter[str] = Counter()
        for family in text_string_to_metric_families(text):
            for name, labels, value, *_ in family.samples:
                counted = name == "trivet_requests_total"
                sums[f"{labels['status'][0]}xx" if counted else name] += value
        return sums


@contextmanager
def serving(model: str, *options: str) -> Iterator[Client]:
    command = [sys.executable, "-m", "trivet", "serve", f"model={model}", "--port", "0", "--json"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE) as process:
        try:
            yield Client(int(json.loads(process.stdout.readline())["url"].rpartition(":")[2]))
        finally:
            process.terminate()


def requests(count: int, longest: int) -> list[Json]:
    """Chats and plain prompts, greedy and sampled, some of which start alike."""
    draw, made = random.Random(0), []
    for number in range(count):
        text = f"Tell me about {' and '.join(draw.sample(_TOPICS, draw.randint(1, 4)))}."
        chat = {"messages": [{"role": "user", "content": text}], "logprobs": True}
        sampling = {"temperature": draw.choice((0, 0.8)), "seed": number}
        form = chat if number % 2 else {"prompt": text, "logprobs": 0}
        sampling["ignore_eos"] = number % 4 < 3
        made.append(form | sampling | {"max_tokens": draw.randint(1, longest)})
    return made


@dataclass(frozen=True)
class Soak:
    outcomes: Counter[str]
    megabytes: list[float]
    """The server's, after each stage."""
    metrics: Counter[str]
    """Once it is idle."""

    @property
    def faults(self) -> list[str]:
        found = [f"{n} of {x}" for x, n in self.outcomes.items() if x not in ("equal", "left")]
        left = "5xx", "trivet_kv_pages_used", "trivet_queue_requests", "trivet_queue_bytes"
        found += [f"{name} is {self.metrics[name]:g}" for name in left if self.metrics[name]]
        if (grown := self.megabytes[-1] - self.megabytes[_STAGES // 4]) > ALLOWED_MB:
            found.append(f"memory grew by {grown:.0f} MB")
        return found


def soak(client: Client, asked: list[Json], streams: int, seconds: float) -> Soak:
    alone = [client.answer(request) for request in asked]
    end = time.monotonic() + seconds

    def visit(draw: random.Random) -> str:
        number, fate = draw.randrange(len(asked)), draw.random()
        if fate < 0.15:  # leaves before any answer: streamed or not, queued or running
            with closing(client.send(asked[number], fate < 0.05)):
                time.sleep(draw.uniform(0, seconds / 100))
        elif fate < 0.4:
            with closing(client.choices(asked[number])) as choices:
                for _ in range(draw.randint(1, asked[number]["max_tokens"])):
                    next(choices, None)
        else:
            return "equal" if client.answer(asked[number]) == alone[number] else "another answer"
        return "left"

    def visitor(seed: int) -> Counter[str]:
        draw, outcomes = random.Random(seed), Counter[str]()
        while time.monotonic() < end:
            try:
                outcomes[visit(draw)] += 1
            except (Refused, OSError, http.client.HTTPException) as error:
                outcomes[repr(error)] += 1
        return outcomes

    with ThreadPoolExecutor(streams) as threads:
        counts, megabytes = threads.map(visitor, range(streams)), []
        for _ in range(_STAGES):
            time.sleep(seconds / _STAGES)
            megabytes.append(client.metrics()["process_resident_memory_bytes"] / 1e6)
        outcomes = sum(counts, Counter[str]())
    for _ in range(100):
        if not ((last := client.metrics())["trivet_kv_pages_used"] + last["trivet_queue_requests"]):
            break
        time.sleep(0.1)
    return Soak(outcomes, megabytes, last)


def throughput(client: Client, llm: trivet.LLM, streams: int, tokens: int) -> tuple[float, float]:
    """Tokens a second in this process and then through HTTP, for the same answers."""
    prompts = [f"Story {n}, about {_TOPICS[n % len(_TOPICS)]}:" for n in range(streams)]
    options = {"max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    start = time.perf_counter()
    expected = [answer.text for answer in llm.generate(prompts, **options)]
    middle = time.perf_counter()
    with ThreadPoolExecutor(streams) as threads:
        answers = list(threads.map(client.answer, [options | {"prompt": x} for x in prompts]))
    end = time.perf_counter()
    if [text for text, *_ in answers] != expected:
        raise Refused("answers through HTTP differ from the engine's")
    return streams * tokens / (middle - start), streams * tokens / (end - middle)


def _report_soak(args: argparse.Namespace) -> list[str]:
    # So small a cache keeps some streams waiting for pages, and takes pages back from others.
    with serving(args.model, "--cache-tokens", "768") as client:
        result = soak(client, requests(16, 192), args.streams, args.seconds)
    counts = result.outcomes["equal"], result.outcomes["left"]
    names = "5xx", "trivet_engine_preemptions_total", "trivet_kv_pages_used"
    print(header("Equal", "Left", "5xx", "Preempted", "Pages held", "MB over time"))
    sizes = ", ".join(f"{size:.0f}" for size in result.megabytes)
    print(row(*counts, *(int(result.metrics[name]) for name in names), sizes), end="\n\n")
    untried = not result.metrics["trivet_engine_preemptions_total"]
    return result.faults + ["no request was preempted"] * untried


def _report_throughput(args: argparse.Namespace) -> list[str]:
    llm, faults = trivet.LLM(args.model, prefix_cache=False), []
    print(header("Streams", "Tokens/s in process", "Through HTTP", "Share"))
    with serving(args.model, "--no-prefix-cache") as client:
        for streams in sorted({1, min(16, args.streams), args.streams}):
            rounds = [throughput(client, llm, streams, 64) for _ in range(args.rounds + 1)][1:]
            share = statistics.median(served / direct for direct, served in rounds)
            rates = (digits(statistics.median(column)) for column in zip(*rounds, strict=True))
            print(row(streams, *rates, f"{share:.0%}"), flush=True)
            if share < SHARE:
                faults.append(f"{streams} streams get {share:.0%} of the engine's throughput")
    return faults


def main() -> int:
    reports = {"soak": _report_soak, "throughput": _report_throughput}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--only", choices=reports)
    parser.add_argument("--seconds", type=float, default=120, help="of the soak")
    parser.add_argument("--streams", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5, help="of the race")
    args = parser.parse_args()
    faults = [x for name, run in reports.items() if args.only in (None, name) for x in run(args)]
    for fault in faults:
        print(f"FAILED: {fault}", file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
