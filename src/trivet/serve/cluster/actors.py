"""Replicas as actors on a Ray cluster that is already running."""

from __future__ import annotations

import logging
import os
import signal
import socket
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from trivet.errors import Error, InputError, ModelError, ResourceError
from trivet.frontends.checkpoints import opened
from trivet.llm.chat import Chat
from trivet.llm.model import LLM
from trivet.llm.text import tokenizer_of
from trivet.serve.cluster.fleet import Fleet
from trivet.serve.cluster.placement import Node, best_node, threads_for
from trivet.serve.cluster.worker import Identity, Order, Report, Worker

# In seconds: to reach the head, to join the cluster, to start an actor, to load, and for any reply.
_REACH, _JOIN, _START, _LOAD, _SILENCE = 5, 30, 60, 1800, 20
_GRUDGE = 600
"""Seconds for which a node is the last choice, after a replica failed to start there."""


class Cluster:
    """Joins the cluster whose head is at `address`. Then `generator` puts a model on it."""

    def __init__(
        self,
        address: str,
        *,
        models: int = 1,
        replicas: int | None = None,
        threads: int | None = None,
        patience: float = 60.0,
    ) -> None:
        """Each of the `models` gets so many `replicas`: by default one for each node with CPUs."""
        self._ray = _joined(address)
        self._replicas = replicas or max(sum(node.cpus > 0 for node in self._nodes()), 1)
        self._threads = self._room(self._replicas * models, threads)
        self._kind = self._ray.remote(
            num_cpus=self._threads, max_concurrency=2, max_restarts=0, enable_task_events=False
        )(Replica)
        self._patience = patience
        self._actors: list[_Actor] = []
        self._lock = threading.Lock()

    def generator(self, source: str, options: Mapping[str, Any]) -> Fleet:
        """`options` are those of `LLM`. Only the tokenizer and the template are loaded here."""
        options = {**options, "threads": self._threads}
        checkpoint = opened(source)
        tokenizer = tokenizer_of(checkpoint)
        chat = Chat(checkpoint, tokenizer, options.pop("chat_template", None))
        if options.get("draft") not in (None, "lookup"):
            options["draft"] = _anywhere(options["draft"])
        own = {name: options[name] for name in ("max_queue", "prefix_cache") if name in options}
        launch = partial(self._launch, _anywhere(source), options)
        return Fleet(launch, self._replicas, tokenizer, chat, patience=self._patience, **own)

    def _room(self, replicas: int, threads: int | None) -> int:
        """Ray is a moment late with the CPUs that a server before this one gave back."""

        def now() -> int:
            free = int(self._ray.available_resources().get("CPU", 0))
            return threads_for(self._nodes(), free, replicas, threads)

        nodes, deadline = self._nodes(), time.monotonic() + _REACH
        threads_for(nodes, sum(node.cpus for node in nodes), replicas, threads)
        while time.monotonic() < deadline:
            with suppress(ResourceError):
                return now()
            time.sleep(0.25)
        return now()

    def _nodes(self) -> list[Node]:
        alive = [node for node in self._ray.nodes() if node["Alive"]]
        return [Node(node["NodeID"], int(node["Resources"].get("CPU", 0))) for node in alive]

    def _launch(self, source: str, options: Mapping[str, Any]) -> _Actor:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        with self._lock:
            threads, lately = self._threads, time.monotonic() - _GRUDGE
            self._actors = [x for x in self._actors if not x.stopped or x.failed > lately]
            ours = Counter(actor.node for actor in self._actors if not actor.stopped)
            failed = {actor.node: actor.failed - lately for actor in self._actors if actor.stopped}
            if (node := best_node(self._nodes(), ours, failed, threads)) is None:
                raise ResourceError(f"no node has {threads} CPUs to spare.\nFix: add a node.")
            there = NodeAffinitySchedulingStrategy(node.id, soft=True, _spill_on_unavailable=True)
            handle = self._kind.options(scheduling_strategy=there).remote()
            self._actors.append(actor := _Actor(self._ray, handle, node.id, source, options))
            return actor


class Replica:
    """What runs in the actor. Ray shows its process as `ray::Replica`."""

    def where(self) -> tuple[str, str, int]:
        import ray

        return ray.get_runtime_context().get_node_id(), socket.gethostname(), os.getpid()

    def load(self, source: str, options: Mapping[str, Any]) -> Identity:
        self._worker = Worker(LLM(source, **options))
        return self._worker.identity

    def send(self, orders: Sequence[Order]) -> None:
        self._worker.send(orders)

    def collect(self) -> Report:
        return self._worker.collect()


class _Actor:
    """The near side of a `Replica`. Ray neither restarts it nor repeats a call."""

    def __init__(
        self, ray: Any, handle: Any, node: str, source: str, options: Mapping[str, Any]
    ) -> None:
        self._ray, self._handle, self.node = ray, handle, node
        self.name = f"the replica for node {node[:8]}"
        self.stopped = self._served = False
        self.failed = -float("inf")
        """When it was stopped, if that was before it served."""
        self._where, self._loaded = handle.where.remote(), handle.load.remote(source, options)

    def identity(self) -> Identity:
        try:
            self.node, host, process = self._result(self._where, _START)
        except Error as error:
            raise ResourceError(
                f"{self.name} did not start: {error}.\nFix: see that the cluster has free CPUs, "
                f"and that every node has this version of 'trivet[cluster]'."
            ) from None
        self.name = f"the replica on {host} (node {self.node[:8]}, process {process})"
        try:
            identity: Identity = self._result(self._loaded, _LOAD)
        except Error as error:
            cause, _, fix = str(error).partition("\nFix: ")
            if isinstance(error, ModelError):
                fix = f"give every node the model, at the same path. Or else {fix}"
            raise ResourceError(
                f"{self.name} could not load the model: {cause.rstrip('.')}.\n"
                f"Fix: {fix or 'see the logs of Ray on that node.'}"
            ) from None
        return identity

    def send(self, orders: Sequence[Order]) -> None:
        self._result(self._handle.send.remote(orders), _SILENCE)

    def collect(self) -> Report:
        self._served = True
        report: Report = self._result(self._handle.collect.remote(), _SILENCE)
        return report

    def stop(self) -> None:
        if not self.stopped:
            self.failed = self.failed if self._served else time.monotonic()
            self.stopped = True
            with suppress(Exception):  # if the cluster is gone, so is the actor
                self._ray.kill(self._handle)

    def _result(self, call: Any, seconds: int) -> Any:
        errors = self._ray.exceptions
        for _ in range(4 * seconds):
            if self.stopped:
                raise Error("it was stopped")
            try:
                return self._ray.get(call, timeout=0.25)
            except errors.RayTaskError as error:
                cause = error.cause
                raise (cause if isinstance(cause, Error) else Error(repr(cause))) from None
            except errors.GetTimeoutError:
                continue
            except errors.RayError as error:
                raise Error(_gist(error)) from None
        raise Error(f"it gave no answer in {seconds} s")


def _joined(address: str) -> Any:
    """Ray itself would start a cluster for some addresses, and try for minutes to reach others."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    head = None if address == "auto" else _head(address)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError as error:
        raise ResourceError(
            f"--ray needs a package that cannot be imported ({error}).\n"
            f"Fix: pip install 'trivet[cluster]'."
        ) from None
    if head is not None:
        try:
            socket.create_connection(head, _REACH).close()
        except (OSError, UnicodeError) as error:
            raise _unreached(address, str(error)) from None

    def join() -> None:
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            joined.set_result(None)
        except Exception as error:
            joined.set_exception(error)

    joined: Future[None] = Future()
    threading.Thread(target=join, name="trivet-ray", daemon=True).start()
    try:
        joined.result(_JOIN)
    except Exception as error:
        raise _unreached(address, _gist(error) or f"no answer in {_JOIN} s") from None
    with suppress(ValueError, TypeError):  # off the main thread, or with a handler that is native
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))  # Ray's reports a crash
    return ray


def _head(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.netloc == address and parts.hostname and parts.port:
            return parts.hostname, parts.port
    raise InputError(
        f"the address of the Ray cluster is {address!r}.\nFix: give HOST:PORT of its head, as "
        f"`ray start --head` prints it, or auto. trivet starts no cluster itself."
    )


def _unreached(address: str, why: str) -> ResourceError:
    return ResourceError(
        f"the Ray cluster at {address} cannot be joined: {why.rstrip('.')}.\nFix: check the "
        f"address and Ray's token, and run the server on one of the cluster's nodes (`ray start`)."
    )


def _gist(error: Exception) -> str:
    """Ray's messages may hold tracebacks and ids, between the summary and the cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return " ".join(dict.fromkeys(lines[:1] + lines[-1:]))[:500].rstrip(".")


def _anywhere(source: str | os.PathLike[str]) -> str:
    """An actor has another working directory, and perhaps another home."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's own raise for odd names)
    return str(path.absolute()) if os.path.lexists(path) else os.fspath(source)
