"""The compile cache, in fresh processes, on a copy of the kernels' package with two small modules added."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from flesim.stream import kernels

CALLEE = "from flesim.stream.kernels.compile import inline\n\n@inline\ndef factor():\n    return {}\n"
CALLER = """
from flesim.stream.callee import factor
from flesim.stream.kernels.compile import compiled

@compiled
def scaled(x):
    return factor() * x

print(scaled(5), sum(scaled.stats.cache_hits.values()))
"""


@pytest.fixture
def tree(tmp_path):
    shutil.copytree(Path(kernels.__file__).parent, tmp_path / "flesim" / "stream" / "kernels")
    (tmp_path / "flesim" / "__init__.py").touch()
    for name in ("data", "errors.py"):
        (tmp_path / "flesim" / "stream" / name).symlink_to(Path(kernels.__file__).parents[1] / name)
    for name, text in {"__init__": "", "callee": CALLEE.format(2), "caller": CALLER}.items():
        (tmp_path / "flesim" / "stream" / f"{name}.py").write_text(text)
    return tmp_path


def result_and_cache_hits(tree, cache, module="caller", *arguments):
    environment = os.environ | {"FLESIM_CACHE_DIR": str(cache), "TMPDIR": str(tree), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", f"import flesim.stream.{module}", *arguments]
    return subprocess.run(command, cwd=tree, env=environment, text=True, capture_output=True, check=True).stdout.split()


def test_warm_equals_fresh_even_after_an_edit_to_a_callee_in_another_file(tree):
    assert result_and_cache_hits(tree, tree / "cache") == ["10", "0"]
    assert result_and_cache_hits(tree, tree / "cache") == ["10", "1"]
    (tree / "flesim" / "stream" / "callee.py").write_text(CALLEE.format(3))
    assert result_and_cache_hits(tree, tree / "cache") == ["15", "0"]


def test_an_edit_to_what_lanes_mean_is_noticed_though_no_kernel_imports_it(tree):
    result_and_cache_hits(tree, tree / "cache")
    with (tree / "flesim" / "stream" / "kernels" / "simd.py").open("a") as file:
        file.write("# edited\n")
    assert result_and_cache_hits(tree, tree / "cache") == ["10", "0"]


def test_a_cache_that_cannot_be_written_costs_only_time_and_leaves_nothing(tree):
    before = set(tree.rglob("*"))
    assert result_and_cache_hits(tree, tree / "flesim" / "stream" / "callee.py" / "cache") == [
        "10",
        "0",
    ]  # not even root can
    assert set(tree.rglob("*")) == before


RACER = """
import os, subprocess, sys
from flesim.stream.kernels.compile import compiled

def scaling(factor):
    def scaled(x):
        return factor * x
    return compiled(scaled)

def run(*arguments, **variables):
    command = [sys.executable, "-c", "import flesim.stream.racer", *arguments]
    subprocess.run(command, env=os.environ | variables, check=True)

def interleave(event, arguments):
    # We have chosen a name for our code. The rival now takes its own, and a twin of ours starts before we write it
    if event == "os.rename" and arguments[1].endswith(".nbi"):
        run(*rival, **({"NUMBA_CPU_NAME": cpu} if cpu else {}))
    if event == "os.rename" and arguments[1].endswith(".nbc"):
        run(factor, x)

factor, x, *rival = sys.argv[1:]
if rival:
    cpu = rival.pop()
    sys.addaudithook(interleave)
scaled = scaling(int(factor))
print(scaled(float(x) if "." in x else int(x)), sum(scaled.stats.cache_hits.values()), flush=True)
"""


@pytest.mark.parametrize(
    ("rival", "result"),
    [(["2", "5", "generic"], "10"), (["2", "1.5", ""], "3.0"), (["3", "5", ""], "15")],
    ids=["another CPU", "another signature", "another closure"],
)
def test_a_process_never_loads_the_code_of_one_that_wrote_at_the_same_moment(tree, rival, result):
    (tree / "flesim" / "stream" / "racer.py").write_text(RACER)
    rivals, twins, ours = [result, "0"], ["10", "0"], ["10", "0"]
    assert result_and_cache_hits(tree, tree / "cache", "racer", "2", "5", *rival) == rivals + twins + ours
    assert result_and_cache_hits(tree, tree / "cache", "racer", "2", "5") == ["10", "1"]
