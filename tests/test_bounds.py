import os
import subprocess
import sys
from pathlib import Path

import pytest

KERNELS = {
    "the finder": (
        "consumers/cbm/checks/test_checks.py::test_a_wrong_field_is_refused_and_the_right_one_suggested",
        "consumers/cbm/test_events.py",
        "consumers/cbm/decays/test_finder.py",
        "consumers/cbm/test_processor.py",
        "consumers/inference",
        "consumers/menu",
        "producers/cbm/test_source.py",
        "producers/gluex",
    ),
    "hits and tracks": (
        "consumers/cbm/hits",
        "consumers/cbm/tracking/test_tracker.py",
        "consumers/cbm/truth",
        "producers/cbm/test_digi_simulation.py",
    ),
}


@pytest.mark.parametrize("part", KERNELS)
def test_the_kernels_pass_their_tests_with_bounds_checks_on(part):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command += [Path(__file__).parent / tests for tests in KERNELS[part]]
    done = subprocess.run(command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout
