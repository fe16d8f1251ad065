"""No test asks for a speed: at these sizes, and on a busy machine, a requirement may be met or missed."""

import json
import math
import sys
import warnings

import pytest

from flesim.analysis.targets import Figure, at_least, at_most
from flesim.bench import suite
from flesim.bench.harness import print_and_require, seconds, seconds_in_turns
from flesim.cli import main

KEYS = ["group", "name", "value", "unit", "least", "most", "beside", "met"]


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["flesim", "bench", *arguments, "--out", str(tmp_path / "out")])
        monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)  # main() replaces it
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return command


@pytest.fixture
def measured(bench, tmp_path):
    """Runs a real group, checks what holds for all of them, and gives its figures by name."""

    def group(name):
        status, output, _ = bench(name, "--scale", "0.01", "--seed", "7")
        assert [path.name for path in (tmp_path / "out").iterdir()] == ["bench.json"]
        results = json.loads((tmp_path / "out/bench.json").read_text())
        rows = results.pop("figures")
        assert list(results.pop("machine")) == ["processor", "cores", "device", "python"]
        assert results == {"seed": 7, "scale": 0.01}
        for row, line in zip(rows, (line for line in output.splitlines() if line.startswith("  ")), strict=True):
            assert list(row) == KEYS and row["group"] == name and math.isfinite(row["value"])
            assert row["value"] > 0 or row["name"] == "rotated pairs add"  # A difference of two times
            assert row["met"] is ((row["least"] or -math.inf) <= row["value"] <= (row["most"] or math.inf))
            assert row["name"] in line and row["unit"] in line and ("MISSED" in line) != row["met"]
        assert status == (0 if all(row["met"] for row in rows) else 1)
        figures = {row["name"]: row for row in rows}
        assert len(figures) == len(rows)
        return figures

    return group


def test_a_worker_s_stages_add_up_to_about_the_whole(measured):
    figures = measured("worker")
    whole = figures.pop("minbias: all stages")
    stages = [row["value"] for name, row in figures.items() if name.startswith("minbias: ")]
    assert len(stages) == 9 and whole["most"] == 50
    assert 0.5 < sum(stages) / whole["value"] < 2  # They are timed in different passes, of a millisecond each
    assert figures["the fles menu over the Λ line alone"]["most"] == 1.5

    rotation = figures["rotated pairs add"]
    added, rest = map(float, rotation["beside"].split(" µs a collision, to "))
    assert (rotation["unit"], rotation["most"]) == ("%", 5)
    assert rotation["value"] == pytest.approx(100 * added / rest, rel=0.01, abs=1 / rest)


def test_a_collision_has_its_size_on_the_wire(measured):
    # 109 tracks of 128 bytes. The mean of 120 collisions varies by a tenth
    assert measured("wire")["a minimum-bias collision, with truth"]["value"] == pytest.approx(14, rel=0.35)


@pytest.mark.parametrize(
    ("group", "count"), [("tracker", 14), ("finders", 6), ("models", 8), ("tables", 7), ("python", 6)]
)
def test_a_group_gives_all_its_figures(measured, group, count):
    assert len(measured(group)) == count


def test_the_hit_finder_s_figures_are_near_their_aims_and_fail_nothing(bench, tmp_path):
    assert bench("hits", "--scale", "0.03", "--seed", "7")[0] == 0
    figures = {row["name"]: row["value"] for row in json.loads((tmp_path / "out/bench.json").read_text())["figures"]}
    assert (
        len(figures) == 18 and 95 < figures["central: leading both clusters"] < 99 < figures["central: crossings found"]
    )
    assert 5000 < figures["central: hits"] < 9000 and 9 < figures["minbias at 10 MHz: residual in x"] < 12


def test_a_stream_of_real_processes_is_measured(measured, monkeypatch):
    monkeypatch.setattr("flesim.bench.streams.usable_cores", lambda: 2)
    assert list(measured("scaling")) == ["1 worker(s), storing nothing", "2 worker(s), storing nothing"]


@pytest.mark.parametrize(
    ("value", "status", "notes", "error"),
    [(2, 0, "at most 2; a peer: 4", ""), (3, 1, "MISSED; at most 2; a peer: 4", "flesim: missed: delay\n")],
)
def test_a_miss_is_marked_and_fails_the_command_at_its_end(bench, tmp_path, monkeypatch, value, status, notes, error):
    figures = [Figure("delay", value, at_most(2), unit="s", beside="a peer: 4"), Figure("rate", 5000, at_least(1))]
    monkeypatch.setitem(suite.GROUPS, "cpu", {"one": lambda _: figures[:1], "two": lambda _: figures[1:]})
    ended, output, complaint = bench()
    assert (ended, complaint) == (status, error)
    assert f"one delay {value} s {notes} two rate 5,000 at least 1" in " ".join(output.split())
    assert [list(row.values()) for row in json.loads((tmp_path / "out/bench.json").read_text())["figures"]] == [
        ["one", "delay", value, "s", None, 2, "a peer: 4", not status],
        ["two", "rate", 5000, "", 1, None, "", True],
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["wire", "wroker"], "there is no group 'wroker' on cpu: choose among simulation, wire"),
        (["wire", "--device", "cuda"], "there is no group 'wire' on cuda: choose among agreement"),
        (["--device", "tpu"], "--device must be cpu or cuda, not 'tpu'"),
    ],
)
def test_an_unknown_group_or_device_is_refused_before_any_work(bench, tmp_path, arguments, cause):
    status, output, error = bench(*arguments)
    assert (status, output) == (2, "") and cause in error
    assert not list(tmp_path.iterdir())


def test_a_script_prints_all_its_figures_and_then_fails_on_a_miss(capsys):
    print_and_require([Figure("met", 1, at_least(1))])
    with pytest.raises(SystemExit, match=r"^missed: unknown$"):
        print_and_require([Figure("unknown", math.nan, at_least(1)), Figure("free", -250.4)])
    assert " ".join(capsys.readouterr().out.split()) == "met 1 at least 1 unknown nan MISSED; at least 1 free -250"


def test_the_stopwatch_takes_turns_and_leaves_out_the_first():
    costs, spent = iter([100, 200, 1, 10, 2, 20, 100, 1, 9, 2]), []

    def call():
        spent.append(next(costs))

    assert seconds_in_turns([call, call], 2, lambda: sum(spent)).tolist() == [[1, 2], [10, 20]]
    assert seconds(call, 3, lambda: sum(spent)) == 2
