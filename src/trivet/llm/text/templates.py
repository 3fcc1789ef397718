"""Runs a chat template in Jinja's sandbox, with what transformers gives to templates."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NoReturn

from trivet.errors import Error, InputError
from trivet.llm.extras import from_the_extra

with from_the_extra("a chat template"):
    import jinja2
    from jinja2 import ext, nodes, parser, runtime, sandbox, utils
    from jinja2.exceptions import SecurityError

_MOST_STEPS = 2_000_000
"""Rounds of loops, and calls. A conversation takes some tens for each message."""
_LONGEST = 2**27
_steps: ContextVar[int] = ContextVar("steps")


class Template:
    def __init__(self, source: str, subject: str, blame: type[Error]) -> None:
        """`blame` is raised for a template that is not Jinja."""
        self.source, self._subject = source, subject
        try:
            tree = _SANDBOX.parse(source)
            for loop in list(tree.find_all(nodes.For)):
                loop.iter = nodes.Filter(loop.iter, "counted", [], [], None, None)
            tree.set_environment(_SANDBOX)
            self._compiled = _SANDBOX.from_string(tree)
        except (jinja2.TemplateError, SyntaxError, RecursionError, ValueError) as error:
            line = f" at line {error.lineno}" if hasattr(error, "lineno") else ""
            raise blame(
                f"{subject} is not valid Jinja{line}: {error!s:.300}\n"
                f"Fix: pass a correct one as chat_template."
            ) from None

    def render(self, variables: Mapping[str, Any]) -> str:
        _steps.set(0)
        try:
            return self._compiled.render(variables)
        except Exception as error:  # a template is a program, and may fail in any way
            raise InputError(
                f"{self._subject} failed on these messages: {str(error) or repr(error):.300}\n"
                f"Fix: change the messages, or pass another template as chat_template."
            ) from None


class _Generation(ext.Extension):
    """`{% generation %}` marks a reply for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: parser.Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


class _Namespace(utils.Namespace):
    """Python looks some names up on an object, such as `__html__`. A template may set none."""

    def __init__(self, /, *given: Any, **more: Any) -> None:
        super().__init__()
        for name, value in dict(*given, **more).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if f"{name}".startswith("_"):
            raise SecurityError(f"a namespace cannot have the attribute {name!r}")
        super().__setitem__(name, value)


class _Sandbox(sandbox.ImmutableSandboxedEnvironment):
    """Also stops a template that would run for ever, or repeat a text past all reason."""

    intercepted_binops = frozenset({"+", "*", "**"})

    def call(self, context: runtime.Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        _spend(1)
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: runtime.Context, operator: str, left: Any, right: Any) -> Any:
        lengths = [len(x) for x in (left, right) if isinstance(x, str | list | tuple)]
        counts = [x for x in (left, right) if isinstance(x, int)]
        if operator == "+":
            large = sum(lengths) > _LONGEST
        elif len(counts) == 2:
            large = left.bit_length() * (right if operator == "**" else 1) > 4096
        else:
            large = sum(lengths) * sum(counts) > _LONGEST
        if large:
            raise SecurityError(f"a result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


def _spend(steps: int) -> None:
    _steps.set(spent := _steps.get() + steps)
    if spent > _MOST_STEPS:
        raise SecurityError(f"it takes more than {_MOST_STEPS:,} steps")


@jinja2.pass_context  # which keeps Jinja from folding it as it compiles
def _counted(context: runtime.Context, items: Iterable[Any]) -> list[Any]:
    _spend(len(listed := list(items)))
    return listed


def _refuse(message: object) -> NoReturn:
    raise jinja2.TemplateError(f"{message}")


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own escapes HTML, and sorts keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


_SANDBOX = _Sandbox(
    trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, ext.loopcontrols]
)
_SANDBOX.filters |= {"tojson": _to_json, "counted": _counted}
_SANDBOX.globals.update(
    raise_exception=_refuse,
    strftime_now=lambda form: datetime.now().strftime(form),
    namespace=_Namespace,
    dict=lambda *given, **more: dict(*given, **more),  # the class itself has methods that mutate
)
