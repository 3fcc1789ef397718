"""Serve models over HTTP, by OpenAI's API and the Open Inference Protocol."""

from __future__ import annotations

import json
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing
from dataclasses import fields
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import trivet
from trivet.cli import options, terminal
from trivet.serve.limits import Limits

if TYPE_CHECKING:
    from trivet.serve.catalogue import Catalogue
    from trivet.serve.loading import Factory, Spec

_KEY = "TRIVET_API_KEY"
_WAIT = 60.0
_PACKAGES = "fastapi", "prometheus_client", "python_multipart", "uvicorn"
_LIMITS = {
    "queue": ("--max-queue", options.count, "N", "requests that wait or run, before a 429"),
    "body": ("--max-body", options.size, "BYTES", "of a request's body"),
    "tokens": ("--max-tokens", options.count, "N", "of an answer"),
    "run": ("--timeout", options.seconds, "SECONDS", "for a call of a graph"),
    "patience": ("--client-timeout", options.seconds, "SECONDS", "for a client that stalls"),
    "drain": ("--drain-timeout", options.seconds, "SECONDS", "for requests, after SIGTERM"),
}
_COUNTS = {
    "--context": "the most tokens of a prompt and its answer (default: the model's)",
    "--cache-tokens": "the size of the KV cache (default: by --memory-limit)",
    "--chunk-size": "the most tokens of prompts in a step (default: 512)",
    "--max-requests": "the most requests in a step (default: 64)",
}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="+", metavar="[NAME=]MODEL", help="a file, a folder or a hub name"
    )
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    parser.add_argument("--port", type=_port, default=8000, help="0 for any (default: 8000)")
    parser.add_argument("--api-key", metavar="KEY", help=f"for clients to send (default: ${_KEY})")
    options.add_settings(parser)
    options.add_quantize(parser)
    options.add_level(parser)

    limits = parser.add_argument_group("limits")
    for name, (flag, kind, unit, meaning) in _LIMITS.items():
        default = getattr(Limits, name)
        meaning += f" (default: {default or 'the context'})"
        limits.add_argument(flag, dest=name, type=kind, default=default, metavar=unit, help=meaning)

    decoders = parser.add_argument_group("language models")
    for flag, meaning in _COUNTS.items():
        decoders.add_argument(flag, type=options.count, metavar="N", help=meaning)
    decoders.add_argument("--cache-dtype", choices=("f32", "f16"), help="default: f32")
    decoders.add_argument("--chat-template", metavar="FILE", help="Jinja, in place of the model's")
    decoders.add_argument("--draft", metavar="MODEL", help="speculate with this, or with 'lookup'")
    decoders.add_argument(
        "--no-prefix-cache", dest="prefix_cache", action="store_false", help="reuse no prompt"
    )

    cluster = parser.add_argument_group("language models on a Ray cluster")
    cluster.add_argument("--ray", metavar="ADDRESS", help="HOST:PORT of its head, or auto")
    cluster.add_argument(
        "--replicas", type=options.count, metavar="N", help="of each model (default: one a node)"
    )
    cluster.add_argument(
        "--replica-timeout",
        type=options.seconds,
        metavar="SECONDS",
        help=f"for requests to wait while no replica is alive (default: {_WAIT:g})",
    )


def execute(args: Namespace) -> int:
    if missing := [name for name in _PACKAGES if find_spec(name) is None]:
        raise trivet.ResourceError(
            f"serving needs {', '.join(missing)}.\nFix: pip install 'trivet[serve]'."
        )
    from trivet.serve import loading, server
    from trivet.serve.service import Service

    key, models = _key(args.api_key), loading.specs(args.models)
    limits = Limits(**{name: getattr(args, name) for name in _LIMITS})
    given: dict[str, Any] = vars(args) | {"max_queue": max(limits.queue, limits.choices)}
    chosen = loading.Options(**{x.name: given[x.name] for x in fields(loading.Options)})
    with server.bound(args.host, args.port) as listener:
        url = server.url_of(listener)
        if key is None and not server.is_loopback(listener):
            terminal.note(f"Warning: anyone who can reach {url} may use it. Set {_KEY}.")
        with terminal.progress("Loading"):
            catalogue = loading.load(models, chosen, _generators(args, models))
        with closing(catalogue):
            service = Service(catalogue, limits, key)
            server.run(service, listener, lambda: _announce(url, catalogue, args.json))
    if any(served.calls for served in catalogue):  # Python would wait for work that nobody wants
        os._exit(0)
    return 0


def _generators(args: Namespace, models: list[Spec]) -> Factory:
    from trivet.llm.kinds import kind_of
    from trivet.serve.loading import local

    if args.ray is None:
        if args.replicas or args.replica_timeout:
            raise trivet.InputError(
                "replicas live on a Ray cluster, and none is named.\nFix: add --ray ADDRESS."
            )
        return local
    if not (decoders := sum(kind_of(spec.source) == "decoder" for spec in models)):
        raise trivet.InputError(
            "only language models get replicas, and none of these is one.\nFix: leave out --ray."
        )
    from trivet.serve.cluster.actors import Cluster

    sizes = {"models": decoders, "replicas": args.replicas, "threads": args.threads}
    return Cluster(args.ray, patience=args.replica_timeout or _WAIT, **sizes).generator


def _announce(url: str, catalogue: Catalogue, as_json: bool) -> None:
    kinds = {served.name: served.kind for served in catalogue}
    if as_json:  # on one line, since its reader cannot wait for the end of the output
        terminal.show(json.dumps({"url": url, "models": kinds}))
    else:
        listed = ", ".join(f"{name} ({kind})" for name, kind in kinds.items())
        terminal.show(f"Serving {listed} at {url}")


def _key(given: str | None) -> str | None:
    """An empty one is refused: it is most likely a secret that failed to arrive."""
    key = os.environ.get(_KEY) if given is None else given
    if key is not None and not (key and all("!" <= character <= "~" for character in key)):
        raise trivet.InputError(
            f"the API key is empty, or has more than visible ASCII characters.\n"
            f"Fix: give another with --api-key or {_KEY}, or neither for an open server."
        )
    return key


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)
