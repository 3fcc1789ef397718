"""Whatever the logits, a constrained reply has its format and ends."""

import json
import re

import numpy as np
import pytest
from support.chatbots import END
from support.vocabularies import babble, byte_level, checkpoint, sentence_piece

import trivet
from trivet.llm.sampling import Sampler, Sampling
from trivet.llm.text import tokenizer_of
from trivet.llm.text.grammars import grammar_of

PLACE = {"type": "object", "properties": {"x": {"type": "integer", "minimum": 3, "maximum": 40}}}
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 4},
        "kind": {"const": "<|im_end|> the é"},
        "places": {"type": "array", "items": {"$ref": "#/$defs/place"}, "maxItems": 2},
    },
    "required": ["name", "kind", "places"],
    "$defs": {"place": PLACE},
}


def of_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}


def reply(form, tokenizer, seed=0, **options):
    sampling = Sampling(temperature=1, seed=seed, grammar=grammar_of(form), **options)
    return b"".join(map(tokenizer.token_bytes, babble(sampling, tokenizer))).decode()


@pytest.mark.parametrize("made", [byte_level, sentence_piece])
@pytest.mark.parametrize("seed", range(3))
def test_json_follows_its_schema(made, seed):
    value = json.loads(reply(of_schema(SCHEMA), made(), seed))
    assert list(value) == SCHEMA["required"]
    assert len(value["name"]) <= 4 and value["kind"] == "<|im_end|> the é"
    assert all(x.keys() <= {"x"} and 3 <= x.get("x", 3) <= 40 for x in value["places"])


def test_a_model_that_loves_whitespace_still_ends():
    bias = dict.fromkeys(byte_level().encode(" \n\t"), 100)
    schema = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2}
    assert reply(of_schema(schema), byte_level(), logit_bias=bias) == "[1, 1]"


def test_a_required_property_need_not_be_listed():
    schema = PLACE | {"required": ["y"], "additionalProperties": {"const": 0}, "maxProperties": 1}
    assert grammar_of(of_schema(PLACE | {"required": ["y"]}))
    assert json.loads(reply(of_schema(schema | {"properties": {}}), byte_level())) == {"y": 0}


@pytest.mark.parametrize(
    ("form", "pattern"),
    [
        ({"type": "regex", "regex": r"\d{2}/[é😀]"}, "[0-9]{2}/[é😀]"),
        ({"type": "grammar", "grammar": 'start: "(" start ")" | "x"'}, r"\(*x\)*"),
    ],
)
def test_regexes_and_lark(form, pattern):
    assert re.fullmatch(pattern, reply(form, byte_level()))


def test_the_end_is_allowed_only_where_the_grammar_may_end():
    sampler = Sampler(Sampling(grammar="start: /a+/"), byte_level(), 300)
    logits, (a,) = np.zeros(300, np.float32), byte_level().encode("a")
    logits[[END, 290]] = 1, 2
    assert sampler.choose(logits).token == a
    sampler.accept(a)
    assert (sampler.done, sampler.choose(logits).token) == (False, END)


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        (of_schema({"type": "banana"}), "banana"),
        (of_schema({"type": "integer", "minimum": 3, "maximum": 2}), "(?i)unsatisfiable"),
        (of_schema({"$ref": "#/nowhere"}), "nowhere"),
        (of_schema({"properties": 3, "required": 4}), "schema of response_format"),
        (of_schema("object"), "is a dict"),
        (of_schema({"const": {1}}), "not JSON"),
        ({"type": "json_schema"}, "response_format is"),
        ({"type": "regex", "regex": "(a"}, "regex of"),
        ({"type": "grammar", "grammar": "start: other"}, "other"),
        ("json", "response_format is"),
    ],
)
def test_a_bad_format_is_refused_before_anything_runs(form, reason):
    with pytest.raises(trivet.InputError, match=reason):
        grammar_of(form)


def test_a_sampler_refuses_a_grammar_that_it_cannot_follow():
    with pytest.raises(trivet.InputError, match="grammar cannot be used"):
        Sampler(Sampling(grammar="start: ("), byte_level(), 272)
    with pytest.raises(trivet.InputError, match="no tokenizer"):
        Sampler(Sampling(grammar='start: "a"'), tokenizer_of(checkpoint()), 272)
