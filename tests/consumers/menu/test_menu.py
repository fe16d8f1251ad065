import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from flesim.analysis.tallies import TallySums, summarise_lines
from flesim.analysis.values import Measured
from flesim.consumers.menu.counting import LineCounter
from flesim.consumers.menu.decision import decide, records
from flesim.consumers.menu.lines import RECORD_BYTES, Lines, Menu
from flesim.consumers.menu.tallies import Weighting, line_tallies


def menu_of(**lines):
    return Menu(TypeAdapter(Lines).validate_python(lines))


def random_events(count, seed=1):
    rng = np.random.default_rng(seed)
    identity = np.cumsum(rng.integers(1, 200, count)) * 1000
    event_row = np.repeat(np.arange(count, dtype=np.int32), rng.poisson(1.5, count))
    score = rng.random(len(event_row), np.float32)
    columns = {"event_row": event_row, "score": score, "accepted": score >= 0.5, "pt": rng.exponential(1, len(score))}
    return identity, {"lambda": columns}


FOUR_EVENTS = np.array([10, 20, 30, 40])
SIX_CANDIDATES = {
    "lambda": {
        "event_row": np.array([0, 0, 1, 1, 2, 2], np.int32),
        "score": np.array([0.9, 0.6, 0.9, 0.1, 0.3, 0.2], np.float32),
        "accepted": np.array([True, True, True, False, False, False]),
        "pt": np.array([0.5, 1.0, 2.0, 1.5, 1.5, 1.5], np.float32),
        "rapidity": np.array([1.0, 1.5, 2.5, 1.5, 1.5, 1.5], np.float32),
        "mass": np.array([1.115, 1.15, 1.15, 1.115, 1.115, 1.15], np.float32),
    }
}


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ({}, [0, 1]),
        ({"at_least": 2}, [0]),
        ({"at_least": 0}, [0, 1, 2, 3]),
        ({"threshold": 0.3}, [0, 1, 2]),
        ({"threshold": 0.95}, []),
        ({"pt": [1.0, 2.0]}, [0]),
        ({"rapidity": [2.0, 3.0]}, [1]),
        ({"mass": [1.11, 1.12], "threshold": 0.25}, [0, 2]),
        ({"at_least": 2, "pt": [0.8, 5.0]}, []),
    ],
)
def test_a_line_keeps_the_events_that_meet_its_cuts(line, kept):
    assert decide(menu_of(only=line), FOUR_EVENTS, SIX_CANDIDATES).kept.tolist() == kept


def test_an_oversized_event_is_kept_whole_and_flagged():
    menu = menu_of(rare={"store": "candidates", "prescale": 1e9})
    decision = decide(menu, FOUR_EVENTS, SIX_CANDIDATES, oversized=np.array([False, False, False, True]))
    assert records(menu, decision).to_pylist() == [
        {"event": 40, "lines": 2, "weight": 1, "weight_whole": 1, "line_rare": False, "line_oversized": True}
    ]


def test_bytes_and_overlaps_count_what_two_lines_share_once():
    menu = menu_of(one={"store": "candidates"}, two={"at_least": 2})
    counter = LineCounter(menu, 100, Weighting())
    counted = counter.count(decide(menu, FOUR_EVENTS, SIX_CANDIDATES), np.array([1000, 2000, 3000, 4000]))
    lines = summarise_lines(
        menu, TallySums(line_tallies(menu, Weighting()), counted.counts, counted.counts), beam_seconds=2.0
    )
    assert counted.bytes_kept == 2 * RECORD_BYTES + 1000 + 300
    assert (lines["one"]["bytes"], lines["two"]["bytes"]) == (2 * RECORD_BYTES + 300, RECORD_BYTES + 1200)
    assert [(lines[name]["kept"], lines[name]["exclusive"]) for name in menu.names] == [(2, 1), (1, 0), (0, 0)]
    assert lines["one"]["overlap"] == {"two": 1, "oversized": 0}
    assert lines["one"]["inclusive_hz"] == pytest.approx((1.0, 0.5**0.5))
    assert {name: counts.shape for name, counts in counted.counts.items()} == {
        tally.name: tally.shape for tally in line_tallies(menu, Weighting())
    }


def test_weights_undo_overlapping_prescales():
    identity, candidates = random_events(200_000)
    menu = menu_of(
        some={"prescale": 5, "store": "candidates"},
        hard={"prescale": 2.5, "pt": [1.0, 99.0], "store": "candidates"},
        unbiased={"at_least": 0, "prescale": 20},
    )
    decision = decide(menu, identity, candidates)
    kept = records(menu, decision)
    for weights, truth in [
        (kept["weight"].to_numpy(), len(identity)),
        (kept["weight_whole"].to_numpy(), len(identity)),
        (decision.picked["lambda"].weight, candidates["lambda"]["accepted"].sum()),
    ]:
        assert weights.sum(dtype=float) == pytest.approx(truth, abs=4 * float(np.linalg.norm(weights)))
    assert decision.fired[menu.names.index("unbiased")].mean() == pytest.approx(1 / 20, rel=0.04)


def test_a_prescale_depends_on_the_event_and_the_name_alone():
    identity, candidates = random_events(2000)
    alone = decide(menu_of(mine={"at_least": 0, "prescale": 4}), identity, candidates).fired[0]
    crowded = menu_of(mine={"at_least": 0, "prescale": 4}, another={"at_least": 0, "prescale": 4})
    fired = decide(crowded, identity[::-1].copy(), candidates).fired[:, ::-1]
    assert np.array_equal(fired[crowded.names.index("mine")], alone)
    assert (fired[0] & fired[1]).mean() == pytest.approx(1 / 16, rel=0.3)


def test_no_events_give_empty_tables_and_zero_counts():
    identity, candidates = random_events(0)
    menu = menu_of(some={"prescale": 3})
    decision = decide(menu, identity, candidates)
    counted = LineCounter(menu, 0, Weighting()).count(decision, np.zeros(0, np.int64))
    assert (records(menu, decision).num_rows, decision.digest, counted.bytes_kept) == (0, 0, 0)
    assert not any(counts.any() for counts in counted.counts.values())


def test_embedding_weights_set_values_and_errors_but_not_the_kept_count():
    menu, weighing = menu_of(one={}), Weighting(weighted=True)
    counter = LineCounter(menu, 0, weighing)
    moments = weighing.moments(4, np.array([0.25, 2.0, 1.0, 1.0]))
    counts = counter.count(decide(menu, FOUR_EVENTS, SIX_CANDIDATES), np.full(4, 10_000 - RECORD_BYTES), moments).counts
    totals = TallySums(line_tallies(menu, weighing), counts, counts)
    assert totals.get("line_kept_events", "one").value == 2
    assert totals.get("line_events", "one", "inclusive") == pytest.approx((2.25, np.hypot(0.25, 2)))
    assert totals.get("line_bytes", "one") == pytest.approx((22_500, np.hypot(2500, 20_000)), rel=1e-4)


def test_replay_adds_to_what_was_kept_but_to_no_physics_figure():
    once = {"line_kept_events": np.array([100, 0]), "menu_events": np.array([400, 100])}
    totals = TallySums(
        line_tallies(menu_of(one={}), Weighting()), {name: 9 * count for name, count in once.items()}, once
    )
    assert totals.values("line_kept_events", "one") == 900
    assert totals.get("menu_events", "kept") == (100, 10)


def test_a_fraction_has_the_binomial_error():
    assert Measured(80, 80**0.5).out_of(Measured(100, 10)) == pytest.approx((0.8, 0.04))
    assert Measured(0, 0).out_of(Measured(0, 0)) is None


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ({}, "between 1 and 62"),
        ({str(number): {} for number in range(63)}, "between 1 and 62"),
        ({"oversized": {}}, "is taken"),
        ({"two\nrows": {}}, "printable"),
        ({"a": {"pt": [2, 1]}}, "not below"),
        ({"a": {"prescale": 0.5}}, "greater than or equal to 1"),
        ({"a": {"share": 0.6}, "b": {"share": 0.6}}, "more than the whole"),
    ],
)
def test_a_wrong_menu_is_refused(lines, cause):
    with pytest.raises(ValidationError, match=cause):
        menu_of(**lines)


def test_a_line_that_stores_nothing_is_counted_and_changes_neither_what_is_kept_nor_any_weight():
    identity, candidates = random_events(2000)
    real = {"prescale": 3, "store": "candidates"}
    menus = menu_of(real=real), menu_of(real=real, shadow={"threshold": 0.3, "prescale": 2, "store": "none"})
    alone, both = (decide(menu, identity, candidates) for menu in menus)
    assert both.kept.tolist() == alone.kept.tolist() and not both.whole.any()
    assert records(menus[1], both)["weight"] == records(menus[0], alone)["weight"]
    assert records(menus[1], both)["line_shadow"].to_pylist() == both.fired[1, both.kept].tolist()
    for column in ("rows", "weight"):
        assert getattr(both.picked["lambda"], column).tolist() == getattr(alone.picked["lambda"], column).tolist()
    counted = [
        LineCounter(menu, 10, Weighting()).count(decision, np.full(2000, 100))
        for menu, decision in zip(menus, (alone, both), strict=True)
    ]
    assert counted[0].bytes_kept == counted[1].bytes_kept
    lines = summarise_lines(menus[1], TallySums(line_tallies(menus[1], Weighting()), *[counted[1].counts] * 2))
    assert lines["real"]["exclusive"] == lines["real"]["inclusive"] == len(alone.kept)
    shadow, shared = lines["shadow"], both.fired[1, both.kept].sum()
    assert (shadow["kept"], shadow["bytes"], shadow["overlap"]["real"]) == (0, 0, shared)
    assert shadow["inclusive"] == both.fired[1].sum() == shadow["exclusive"] + shared > shared
