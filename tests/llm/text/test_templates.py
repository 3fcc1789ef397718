"""Templates get what transformers gives them, and nothing else."""

import datetime

import pytest

import trivet
from trivet.llm.text import templates


def rendered(source, **variables):
    return templates.Template(source, "it", trivet.ModelError).render(variables)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{ {'b': '<é>', 'a': [1]} | tojson }}", '{"b": "<é>", "a": [1]}'),
        ("{{ [1] | tojson(indent=1) }}", "[\n 1\n]"),
        ("  {% if true %}\na\n  {% endif %}\n", "a\n"),
        ("{% generation %}a{% endgeneration %}", "a"),
        (
            "{% for n in range(9) if n %}{{ n }}{% if n > 1 %}{% break %}{% endif %}{% endfor %}",
            "12",
        ),
        ("{% set s = namespace(n=1) %}{% set s.n = s.n * 2 ** 3 + 1 %}{{ s.n }}", "9"),
        ("{% for x in missing %}{% else %}{{ dict(a='-' * 2) }}{% endfor %}", "{'a': '--'}"),
    ],
)
def test_what_templates_rely_on(source, text):
    assert rendered(source) == text


def test_a_template_can_tell_the_date():
    before = datetime.date.today()
    assert rendered("{{ strftime_now('%Y-%m-%d') }}") in (f"{before}", f"{datetime.date.today()}")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception.__globals__.keys() }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ namespace(__html__=1) }}", "cannot have"),
        ("{% include 'other.jinja' %}", "no loader"),
        ("{{ 'a' * 10 ** 12 }}", "too large"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
        (
            "{% set r = range(99) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
            "steps",
        ),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion|steps"),
    ],
)
def test_a_template_that_oversteps_fails_cleanly(source, reason, monkeypatch):
    monkeypatch.setattr(templates, "_MOST_STEPS", 1000)
    with pytest.raises(trivet.InputError, match=reason):
        rendered(source, messages=[])


def test_a_syntax_error_has_its_line():
    with pytest.raises(trivet.ModelError, match="at line 2"):
        rendered("a\n{% if %}")
