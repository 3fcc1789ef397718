"""The prefix cache never offers a page for tokens other than those that it was written for."""

from hypothesis import given
from hypothesis import strategies as st

from trivet.llm.pages import Pages
from trivet.ops.paged import PAGE


def filled(pages, letters):
    """A table for a text with a page for each letter, and which of its pages were found."""
    tokens = [letter for letter in letters for _ in range(PAGE)]
    found = pages.find(tokens, len(tokens))
    pages.share(found)
    table = found + [pages.take() for _ in letters[len(found) :]]
    for number in range(len(found), len(letters)):
        pages.publish(table, tokens, number)
    return table, found


def test_the_least_recently_used_prefix_goes_first_and_from_its_end():
    pages = Pages(4)
    for letters in ("ab", "cd", "ab", "e"):
        pages.give_back(filled(pages, letters)[0])
    assert len(pages.find(["a"] * PAGE + ["b"] * PAGE, 99)) == 2
    assert len(pages.find(["c"] * PAGE + ["d"] * PAGE, 99)) == 1
    assert (pages.used, pages.idle) == (0, 4)


def test_twins_share_one_page_and_a_free_page_goes_before_a_new_one():
    pages = Pages(9)
    tables = [pages.take()], [pages.take()]
    for table in tables:
        pages.publish(table, [5] * PAGE, 0)
    assert (tables, pages.used, pages.take()) == (([0], [0]), 1, 1)


@given(st.lists(st.text("ab", min_size=1, max_size=3) | st.integers(0, 5), max_size=40))
def test_a_page_that_is_found_holds_the_whole_prefix(events):
    pages, held, written = Pages(5), [], {}
    for event in events:
        if isinstance(event, int):
            pages.give_back(held.pop(event % len(held)) if held else [])
        elif len(event) <= pages.available:
            table, found = filled(pages, event)
            prefixes = [event[: n + 1] for n in range(len(event))]
            assert [written[page] for page in found] == prefixes[: len(found)]
            written |= zip(table, prefixes, strict=True)
            held.append(table)
        assert pages.used == len({page for table in held for page in table})
