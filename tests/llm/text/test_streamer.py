"""Streamed pieces join to the whole text, with no half character and no part of a stop string."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.vocabularies import byte_level, sentence_piece

import trivet
from trivet.llm.text import Streamer


def streamed(tokenizer, ids, stops=(), prompt=()):
    streamer = Streamer(tokenizer, stops, prompt)
    return [*map(streamer.push, ids), streamer.flush()], streamer.stopped


@given(st.lists(st.integers(0, 280)), st.sampled_from([byte_level, sentence_piece]))
def test_any_tokens_join_to_their_decoding(ids, made):
    assert "".join(streamed(made(), ids)[0]) == made().decode(ids)


@given(st.text("ab😀", max_size=12), st.text("ab😀", min_size=1, max_size=4))
def test_the_text_ends_just_before_a_stop(text, stop):
    pieces, stopped = streamed(byte_level(), byte_level().encode(text), [stop, "never"])
    assert ("".join(pieces), stopped) == (text.partition(stop)[0], stop in text)


def test_text_is_held_only_while_it_may_be_a_stop_or_half_a_character():
    pieces, stopped = streamed(byte_level(), byte_level().encode("xaaéa"), "ab")
    assert (pieces, stopped) == (["x", "", "a", "", "aé", "", "a"], False)


def test_a_stop_may_begin_and_end_inside_a_token():
    assert streamed(byte_level(), byte_level().encode("x the end"), "th")[0][:3] == ["x", " ", ""]


def test_a_first_space_is_kept_only_where_the_text_goes_on():
    tokenizer = sentence_piece()
    word = tokenizer.encode("the", special=False)
    assert streamed(tokenizer, word, prompt=tokenizer.encode("a"))[0] == [" the", ""]
    assert streamed(tokenizer, word, prompt=tokenizer.encode("a[/INST]"))[0] == ["the", ""]


@pytest.mark.parametrize("stops", ["", [""], [3], 3])
def test_wrong_stops_are_refused(stops):
    with pytest.raises(trivet.InputError, match="stop is"):
        Streamer(byte_level(), stops)
