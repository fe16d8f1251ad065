"""What the commands say of a folder that store.keep has thinned, or that is damaged."""

import json
import re
import shutil

import pytest
from typer.testing import CliRunner

import flesim
from flesim.cli import build_app
from flesim.launch.launcher import Launch, run
from flesim.stream.errors import BadInput, FlesimError
from tests.support.delivery_runs import counting, ended, flows, until
from tests.support.store_runs import flip_bit, remove, runs_of_0_1_0, zero_block

FILE = "kept/tracks/00000001.parquet"


def command(*arguments):
    """Its output, and the message that it ends with."""
    result = CliRunner().invoke(build_app(), list(map(str, arguments)))
    assert result.exception is None or isinstance(result.exception, BadInput), repr(result.exception)
    return result.stdout, str(result.exception or "")


def text_of(folder):
    return " ".join(re.sub("<[^>]*>", " ", (folder / "report.html").read_text()).split())


@pytest.fixture(scope="module")
def whole_farm(tmp_path_factory):
    farm = tmp_path_factory.mktemp("farm")
    for index in range(2):
        options = ["events=10000", "per_slice=1000", "store.segment=1kB", "overload.buffer=100kB", "partition.count=2"]
        settings = counting(tmp_path_factory.mktemp("settings"), *options, f"partition.index={index}")
        run(settings, farm / f"partition-{index}")
    return farm


@pytest.fixture
def farm(whole_farm, tmp_path):
    return shutil.copytree(whole_farm, tmp_path / "farm")


def test_summary_terminal_status_report_and_reader_agree_on_what_keep_has_left(commands):
    counting(commands.path, "events=20000", "report=true", "store.segment=20kB", "store.keep=60kB")
    closing = ended(commands.start("run", "counting.toml", "--out=run"))
    folder, summary = commands.folder.path, commands.folder.summary()
    with pytest.warns(UserWarning) as warned:
        left = len(flesim.read_kept(folder))
    deleted, size = 4 * summary["events"]["kept"] - left, sum(path.stat().st_size for path in folder.glob("kept/*/*"))
    assert 0 < left < deleted
    assert str(warned[0].message).endswith(f"deleted the oldest {deleted:,} tracks of {folder}: {left:,} are left")
    assert warned[0].filename == __file__
    store = summary["store"]
    assert (store["rows"], store["deleted_rows"], store["bytes"]) == ({"tracks": left}, {"tracks": deleted}, size)
    assert json.loads(command("status", folder, "--json")[0])["store"] == store
    for text in (closing, command("status", folder)[0], text_of(folder)):
        assert f"{left:,} tracks, in {size / 1e3:.3g} kB" in text
        assert f"the oldest {deleted:,} tracks, by store.keep" in text


@pytest.mark.parametrize(
    ("name", "harm"), [(FILE, remove), (FILE, zero_block), ("log", remove), ("ledger.sqlite", zero_block)]
)
def test_status_and_report_of_a_damaged_run_say_so_and_name_the_file(farm, name, harm):
    folder = farm / "partition-1"
    assert re.match("Status +complete", command("status", folder)[0])
    harm(folder / name)
    output, error = command("status", folder)
    assert re.match("Status +damaged", output) and "complete" not in output and "On disk" not in output
    assert str(folder / name) in error
    assert json.loads(command("status", folder, "--json")[0])["status"] == "damaged"
    assert command("report", folder)[1] == error
    assert f"damaged: {error}" in text_of(folder) and "complete" not in text_of(folder)


def test_a_quick_status_sees_a_missing_file_without_reading_any(farm):
    zero_block(farm / "partition-0" / FILE)
    remove(farm / "partition-1" / FILE)
    assert command("status", farm, "--quick")[1] == f"{farm / 'partition-1' / FILE} is missing"


@pytest.mark.parametrize(("name", "harm"), [("totals.msgpack", flip_bit), ("summary.json", zero_block)])
def test_no_report_is_made_from_damaged_counts(farm, name, harm):
    folder = farm / "partition-0"
    harm(folder / name)
    assert all(f"{folder / name} is damaged" in command(verb, folder)[1] for verb in ("status", "report"))
    assert not (folder / "report.html").exists()


def test_a_farm_s_contents_add_up_and_its_status_misses_a_partition(farm, tmp_path):
    partitions = sorted(farm.glob("partition-*"))
    assert f"{len(flesim.read_kept(farm)):,} tracks" in command("report", *partitions, "--out", tmp_path / "all")[0]
    assert command("status", farm)[1] == ""
    remove(partitions[1] / FILE)
    output, error = command("report", *partitions, "--out", tmp_path / "some")
    assert re.match("Status +damaged", output) and error == f"{partitions[1] / FILE} is missing"
    remove(partitions[1])
    output, error = command("status", farm)
    assert "damaged" in output and error.endswith("partition-1 is missing")


def test_a_live_run_s_status_is_whole_until_a_file_goes_and_then_the_run_fails(tmp_path):
    settings = counting(tmp_path, "until_stopped=true", "load.rate=5kHz", "store.segment=5kB")
    with Launch(settings, tmp_path / "run") as launch:
        flows(launch.folder, launch)
        until((launch.folder.path / "index/00000002.msgpack").exists, launch)
        output, error = command("status", launch.folder.path)
        assert re.search("running.*On disk .* tracks", output, re.DOTALL) and not error
        remove(launch.folder.path / FILE)
        assert re.match("State +damaged", command("status", launch.folder.path)[0])
        launch.stop()
        with pytest.raises(FlesimError, match=f"{FILE} is missing"):
            launch.wait()
    assert launch.folder.summary()["status"] == "failed"


def test_runs_of_0_1_0_have_a_status_and_a_report_and_are_not_resumed(tmp_path):
    complete, killed = (runs_of_0_1_0(tmp_path) / name for name in ("complete", "killed"))
    for folder, rows in ((complete, ("21 events", "259 tracks")), (killed, ("23 events", "272 tracks"))):
        output, error = command("status", folder)
        assert all(count in output for count in rows) and not error
    assert command("report", complete)[1] == ""
    assert "259 tracks" in text_of(complete)
    assert "finish it with the flesim that began it" in command("run", "--resume", "--out", killed)[1]
