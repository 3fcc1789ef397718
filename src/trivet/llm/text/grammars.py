"""Writes what a reply must look like as a grammar, in llguidance's form of Lark."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass

from trivet.errors import InputError
from trivet.llm.extras import from_the_extra

with from_the_extra("a grammar"):
    from llguidance import LLMatcher, LLParserLimits, regex_to_lark

LIMITS = LLParserLimits(verbose_errors=False)


def refusal(subject: str, reason: str) -> InputError:
    return InputError(f"{subject} cannot be used: {reason.strip():.500}\nFix: correct it.")
