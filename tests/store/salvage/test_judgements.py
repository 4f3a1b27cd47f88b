"""Each judgement of placement, on a table of small cases."""

import pytest

from storemend.store.fileformat.pages import TABLE_LEAF, cell_ref, leaf_ref
from storemend.store.salvage.placement.candidates import Candidate, best_without_overlap
from storemend.store.salvage.placement.fates import Facts, Fate, Held, fate_of
from storemend.store.salvage.placement.liveness import continuing, is_live
from storemend.store.salvage.placement.losses import rows_lost
from storemend.store.salvage.survey.ownership import UNKNOWN, Likeness, by_index, by_looks
from storemend.store.salvage.survey.scans import Hole

FACTS = ("not_freed", "parent_agrees", "fills_hole", "in_hole", "displaced", "foreign")


def leaf(first=1, last=9, facts="", **more):
    known = {fact: fact in facts.split() for fact in FACTS}
    return Candidate(more.pop("ref", leaf_ref(2)), 0, first, last, **known, **more)


@pytest.mark.parametrize(
    ("listed", "owners"),
    [
        ({"a": True, "b": False, "c": None}, "a"),
        ({"a": False, "b": None, "c": None}, "bc"),
        ({"a": True, "b": True, "c": None}, "ab"),
        ({"a": False, "b": False}, "ab"),
    ],
)
def test_whose_page_by_index(listed, owners):
    assert by_index(listed) == list(owners)


@pytest.mark.parametrize(
    ("a", "b", "owners"),
    [
        ((0, True), (1, True), "a"),
        ((0, True), (0, True), "ab"),
        ((0, True), (UNKNOWN, True), "a"),
        ((1, True), (UNKNOWN, True), "ab"),
        ((3, True), (UNKNOWN, True), "b"),
        ((1, False), (2, True), "b"),
        ((0, False), (2, True), "a"),
    ],
)
def test_whose_page_by_looks(a, b, owners):
    assert by_looks({"a": Likeness(*a), "b": Likeness(*b)}) == list(owners)


@pytest.mark.parametrize(
    ("facts", "stale", "sample", "all_rows", "live"),
    [
        ("not_freed parent_agrees fills_hole", False, False, False, False),
        ("not_freed parent_agrees fills_hole", True, None, None, True),
        ("not_freed fills_hole", True, True, False, True),
        ("not_freed fills_hole displaced", True, True, False, False),
        ("parent_agrees fills_hole", True, True, False, False),
        ("parent_agrees fills_hole", True, None, None, True),
        ("fills_hole", True, True, True, True),
        ("fills_hole", True, None, None, False),
        ("fills_hole", False, None, None, True),
        ("not_freed", True, True, True, True),
        ("not_freed foreign", False, True, True, False),
        ("not_freed", False, None, None, True),
        ("not_freed in_hole", False, None, None, False),
        ("", False, True, True, False),
    ],
)
def test_still_live(facts, stale, sample, all_rows, live):
    assert is_live(leaf(facts=facts, in_index=sample), stale, lambda: all_rows) is live


@pytest.mark.parametrize(
    ("spans", "carried_on"),
    [
        ([(11, 20), (21, 30), (40, 50)], [11, 21]),
        ([(12, 20)], []),
        ([(91, 100)], []),
        ([(81, 90), (91, 100)], [81, 91]),
    ],
)
def test_rowids_that_carry_on_from_live_ones(spans, carried_on):
    leaves = [leaf(*span, "fills_hole") for span in spans]
    assert [c.first for c in continuing([Hole(0, 10, 100)], leaves, set())] == carried_on


@pytest.mark.parametrize(
    ("winners", "losers"),
    [
        ([leaf(1, 9, "parent_agrees", rows=3)], [leaf(5, 20, "not_freed", rows=9)]),
        ([leaf(1, 9, rows=9), leaf(10, 19, rows=9)], [leaf(5, 15, rows=11)]),
        ([leaf(1, 9)], [leaf(1, 9, "displaced")]),
        ([leaf(1, 9, in_index=True)], [leaf(9, 12)]),
        ([leaf(1, 1)], [leaf(1, 1, ref=cell_ref(3, 99, TABLE_LEAF))]),
    ],
)
def test_which_version(winners, losers):
    assert best_without_overlap([*losers, *winners]) == (winners, losers)


@pytest.mark.parametrize(
    ("saved", "aside", "indexed", "has_gaps", "unreadable", "lost"),
    [
        (400, 0, None, False, 0, 0),
        (400, 0, None, False, 2, 2),
        (400, 0, None, True, 2, None),
        (400, 0, 400, True, 0, 0),
        (400, 0, 405, False, 2, 5),
        (400, 2, 405, True, 0, 3),
        (400, 9, 405, True, 0, 0),
        (400, 0, 390, True, 0, None),
    ],
)
def test_how_many_lost(saved, aside, indexed, has_gaps, unreadable, lost):
    facts = {"indexed": indexed, "has_gaps": has_gaps, "unreadable": unreadable}
    assert rows_lost(saved=saved, aside=aside, **facts) == lost


@pytest.mark.parametrize(
    ("held", "facts", "in_index", "fate"),
    [
        ("SAME", "newest", True, "DROP"),
        ("NOTHING", "", None, "INSERT"),
        ("NOTHING", "newest", False, "ASIDE"),
        ("NOTHING", "free", None, "DROP"),
        ("NOTHING", "free", True, "INSERT"),
        ("NOTHING", "free in_gap", None, "INSERT"),
        ("NOTHING", "free in_gap", False, "DROP"),
        ("NOTHING", "free newest", None, "ASIDE"),
        ("NOTHING", "free newest stale_freelist", None, "INSERT"),
        ("OTHER_ROW", "", None, "RENUMBER"),
        ("OTHER_VERSION", "", True, "ASIDE"),
        ("OTHER_VERSION", "newest", None, "REPLACE"),
        ("OTHER_VERSION", "free newest", True, "DROP"),
    ],
)
def test_the_fate_of_a_row_among_mixed_ages(held, facts, in_index, fate):
    row = Facts(Held[held], in_index, *(f in facts.split() for f in ("free", "newest", "in_gap")))
    assert fate_of(row, stale_freelist="stale" in facts) is Fate[fate]
