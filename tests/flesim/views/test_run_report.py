import html
import subprocess
import sys

import pytest

from flesim.config import load_settings
from flesim.consumers.selector import totals
from flesim.experiments import experiment_for
from flesim.launch import folder as files
from flesim.launch.compatibility import terms_of
from flesim.launch.epochs import RunEpochs
from flesim.launch.results import report_own_run, summarise
from flesim.stream.data.outcome import TallyLayout


def ended(path, preset, processed=0, lag_s=0.0, error=None):
    """The folder of a run of one second."""
    settings = load_settings(preset)
    experiment = experiment_for(settings)
    folder = files.RunFolder.prepare(path, False, settings, terms_of(settings, experiment))
    counted = totals.Totals(TallyLayout(experiment.tallies()).pack({}))
    totals.add_to(counted.collisions, {"offered": processed, "processed": processed})
    counted.note_peak("elapsed_s", 1.0)
    summary = summarise(RunEpochs(settings, experiment), counted, "failed" if error else "complete")
    row = dict.fromkeys(("latency_p50_s", "latency_p99_s", "latency_max_s")) | {"elapsed_s": 1.0, "lag_s": lag_s}
    row |= {"offered": processed, "processed": processed, "dropped": 0, "events_kept": 0, "buffer_fill": 0}
    folder.write(files.SUMMARY, summary | {"error": error})
    folder.write(files.TOTALS, totals.pack(counted))
    folder.write(files.TIMELINE, [row])
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("preset", ["minbias", "gluex"])
def test_a_run_that_failed_before_its_first_slice_says_why(tmp_path, preset):
    page = report_own_run(ended(tmp_path, preset, error="the disk <b>is</b> full")).read_text()
    assert html.escape("The run failed: the disk <b>is</b> full") in page


def test_a_lagging_producer_is_named_as_the_limit(tmp_path):
    page = report_own_run(ended(tmp_path, "minbias", processed=12_345, lag_s=4)).read_text()
    assert "12,345" in page
    assert "Producers fell 4 s behind their schedule" in page


def test_the_command_reports_elsewhere_and_refuses_what_is_no_run(tmp_path):
    def report(*arguments):
        return subprocess.run([sys.executable, "-m", "flesim", "report", *arguments], capture_output=True, text=True)

    run, out = ended(tmp_path / "run", "minbias"), tmp_path / "out"
    assert report(run, "--out", out).stdout == f"Wrote {out / 'report.html'}\n"
    for refused in (report(run, "--out", out), report(out)):
        assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 1), refused.stderr
