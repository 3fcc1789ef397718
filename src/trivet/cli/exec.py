"""Run a program with trivet in place of onnxruntime."""

from __future__ import annotations

import os
import signal
from argparse import ArgumentParser, Namespace

from trivet import ResourceError
from trivet.api.dropin.replacement import python_path

_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
"""A program would inherit that, and behave as it does not when a shell starts it."""


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] -- COMMAND [ARGUMENT ...]"
    # The kind that subcommands use: one word at least, and then all the rest as it stands.
    parser.add_argument("command", nargs="A...", metavar="COMMAND", help="with its arguments")


def execute(args: Namespace) -> int:
    """This process becomes the command, which so has its signals and gives its exit status."""
    command = args.command[1:] if args.command[0] == "--" else args.command
    environment = {**os.environ, "PYTHONPATH": python_path()}
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in _IGNORED_BY_PYTHON}
    try:
        os.execvpe(command[0], command, environment)
    except (OSError, ValueError) as error:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        raise ResourceError(
            f"{command[0]!r} cannot be started: {getattr(error, 'strerror', error)}.\n"
            f"Fix: name a program that is on PATH, as in `trivet exec -- python script.py`."
        ) from None
