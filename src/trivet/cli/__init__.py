"""The `trivet` command. Each subcommand is a module with `configure(parser)` and `execute(args)`.

They import the compiler inside functions, so that `--help` and usage errors come at once.
"""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence

import trivet
from trivet.cli import (
    bench,
    cache,
    chat,
    check,
    compare,
    compile,
    embed,
    exec,
    explain,
    export,
    kernels,
    pull,
    run,
    serve,
    speak,
    terminal,
    transcribe,
)

_COMMANDS = {
    "run": run,
    "check": check,
    "explain": explain,
    "bench": bench,
    "compare": compare,
    "kernels": kernels,
    "compile": compile,
    "cache": cache,
    "export": export,
    "pull": pull,
    "exec": exec,
    "chat": chat,
    "transcribe": transcribe,
    "speak": speak,
    "embed": embed,
    "serve": serve,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Gives the exit status. For wrong usage, argparse exits by itself with 2."""
    try:
        args = _parser().parse_args(argv)
        with terminal.plain_warnings():
            return int(args.execute(args))
    except trivet.Error as error:
        terminal.note(f"{terminal.error_kind(error)}: {error}")
        return 1
    except ImportError as error:  # a deployment with a shipped cache may leave the compiler out
        terminal.note(
            f"ResourceError: this command needs a package that cannot be imported ({error}).\n"
            f"Fix: install trivet with its dependencies. `trivet run -i` needs only a cache."
        )
        return 1
    except BrokenPipeError:
        # Python flushes stdout again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="trivet", description=trivet.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"trivet {trivet.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        job = module.__doc__
        command = commands.add_parser(name, help=job, description=job, allow_abbrev=False)
        module.configure(command)
        if module is not exec:
            command.add_argument("--json", action="store_true", help="report as JSON")
        command.set_defaults(execute=module.execute)
    return parser
