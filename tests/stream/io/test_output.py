"""A process that is told to end leaves no hidden file."""

import signal
import subprocess
import sys

import pytest

from flesim.stream.io.files import new_file

WRITER = """
import signal, sys
from pathlib import Path
from flesim.stream.io.files import new_file

{before}
with new_file(Path(sys.argv[1], "a.csv")), new_file(Path(sys.argv[1], "b.csv")):
    with new_file(Path(sys.argv[1], "whole.csv")):
        pass
    print(flush=True)
    sys.stdin.read()
"""


def signalled(folder, number, before=""):
    words = [sys.executable, "-c", WRITER.format(before=before), folder]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(list(folder.glob(".*"))) == 2
        process.send_signal(number)
        process.stdin.close()
    return process.returncode, sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_removes_the_unfinished_files_and_ends_the_process(tmp_path, number):
    before = f"signal.signal({int(number)}, signal.SIG_DFL)"  # the tests themselves may run under nohup
    assert signalled(tmp_path, number, before) == (-number, ["whole.csv"])


@pytest.mark.parametrize("handler", ["signal.SIG_IGN", "lambda *_: None"])
def test_a_signal_that_is_ignored_or_handled_stays_so(tmp_path, handler):
    before = f"signal.signal(signal.SIGHUP, {handler})"
    assert signalled(tmp_path, signal.SIGHUP, before) == (0, ["a.csv", "b.csv", "whole.csv"])


def test_the_handlers_are_put_back(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    with new_file(tmp_path / "a.csv"):
        pass
    assert signal.getsignal(signal.SIGTERM) is before
