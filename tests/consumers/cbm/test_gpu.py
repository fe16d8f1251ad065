"""What can be checked without a card. `benchmarks/gpu.sh` does the rest on one."""

import contextlib
import gc
import importlib.util
import os
import subprocess
import sys
import types

import numba
import numpy as np
import pyarrow as pa
import pytest

from flesim.consumers.cbm.decays import finder
from flesim.consumers.cbm.events import events_of
from flesim.consumers.cbm.settings import FinderSettings
from flesim.experiments.cbm.models import load_models, make_chain
from flesim.stream.data.field import Dipole
from flesim.stream.data.tracks import Events, TrackEvents
from flesim.stream.errors import BadInput
from flesim.stream.kernels import gpu
from flesim.stream.kernels.device import Device
from tests.support.beam import slices

SETTINGS = FinderSettings()
needs_numba_cuda = pytest.mark.skipif(
    not importlib.util.find_spec("numba_cuda") and not os.environ.get("HAS_GPU_EXTRA"),
    reason="numba-cuda is not installed",
)


def pieces():
    return [TrackEvents(each.data["tracks"], events_of(each, SETTINGS)) for each in slices(6000)[:5]]


@needs_numba_cuda
def test_every_kernel_compiles_to_ptx_without_float64_or_local_memory(monkeypatch):
    launched = {}
    monkeypatch.setattr(Device, "launch", lambda self, kernel, items, *arguments: launched.update({kernel: arguments}))
    finder.Finder(SETTINGS, Dipole(), ["xi"], rotate=True).warm_up()
    card = types.SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    assert len(launched) == 7
    for kernel, arguments in launched.items():
        ptx, _ = gpu.cuda.compile_ptx(gpu.grid(kernel).py_func, (numba.int64, numba.typeof(arguments)), cc=(9, 0))
        assert "fma.rn.f32" in ptx or kernel.__name__ == "choose_daughters"  # which has no sum of products
        assert ".f64" not in ptx and ".local" not in ptx, kernel.__name__
    # With fastmath on these, the kernels compile and simulate well, and find nothing on a card.
    device_functions = [each for each in gc.get_objects() if type(each).__name__ == "CUDADispatcher" and each.overloads]
    assert device_functions
    assert not any(function.targetoptions.get("fastmath") for function in device_functions)


class Simulated(Device):
    width, in_order = 1, False

    def launch(self, kernel, items, *arguments):
        gpu.grid(kernel)[max(items, 1), (1, 1)](items, arguments)


@needs_numba_cuda
def test_the_cuda_simulator_agrees_with_the_cpu(monkeypatch):
    if not numba.config.ENABLE_CUDASIM:  # which is read once, at import
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "simulator"]
        done = subprocess.run(command, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, text=True, capture_output=True)
        assert done.returncode == 0, done.stdout
        return
    tracks, events = pieces()[0]
    events = Events(events.identity[:30], events.offsets[:31])
    expected = finder.Finder(SETTINGS, Dipole(), ["xi"], rotate=True).find(tracks, events)
    monkeypatch.setattr(finder, "open_device", lambda name: Simulated())
    found = finder.Finder(SETTINGS, Dipole(), ["xi"], rotate=True).find(tracks, events)
    np.testing.assert_array_equal(found.vertex_count, expected.vertex_count)
    for channel, table in expected.candidates.items():
        assert len(table["mass"]) > 5
        for name in ("track_pos", "track_neg", "rotated"):
            np.testing.assert_array_equal(found.candidates[channel][name], table[name])
        np.testing.assert_allclose(found.candidates[channel]["mass"], table["mass"], atol=2e-5)
        np.testing.assert_allclose(found.candidates[channel]["chi2_topo"], table["chi2_topo"], rtol=0.01, atol=0.02)


class Settable(np.ndarray):
    def set(self, source, stream):
        self[:] = source


class Stream(contextlib.nullcontext):
    def __init__(self, non_blocking=False):
        super().__init__()

    def synchronize(self):
        pass


class Unordered(Device):
    """The CPU's kernels, with NumPy standing in for CuPy."""

    in_order = False
    xp = types.ModuleType("cupy")
    vars(xp).update({name: getattr(np, name) for name in dir(np) if not name.startswith("_")})
    xp.empty = lambda *shape: np.empty(*shape).view(Settable)
    xp.asnumpy = lambda array, **_: np.array(array)
    xp.cuda = types.SimpleNamespace(Stream=Stream, get_current_stream=Stream)


def test_slices_batched_as_for_a_card_give_what_each_gives_alone(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", Unordered.xp)
    monkeypatch.setitem(sys.modules, "cupyx", types.SimpleNamespace(empty_pinned=np.empty))
    monkeypatch.setattr("flesim.consumers.inference.gpu.BLOCK", 1024)
    names = {"lambda": "default", "antilambda": "default", "xi": "default"}
    on_cpu = make_chain(SETTINGS, Dipole(), names, rotate=True)
    monkeypatch.setattr(finder, "open_device", lambda name: Unordered())
    chain = make_chain(SETTINGS, Dipole(), names, "cuda", rotate=True)
    given = pieces() * 2
    tracks, events = given[3]
    given[3] = TrackEvents(
        tracks.set_column(1, "x", pa.array(np.where(np.arange(len(tracks)) == 9000, np.nan, tracks["x"]))),
        events,
    )
    chain.batch_tracks = len(given[0][0]) + 1
    for found, expected in zip(chain.run_many(given), on_cpu.run_many(given), strict=True):
        assert found.skipped == expected.skipped
        np.testing.assert_array_equal(found.vertices, expected.vertices)
        for tables, expected_tables in ((found.candidates, expected.candidates), (found.rotated, expected.rotated)):
            for channel, table in expected_tables.items():
                assert tables[channel].keys() == table.keys()
                for name in table.keys() - {"accepted"}:
                    np.testing.assert_allclose(tables[channel][name], table[name], atol=1e-4, err_msg=name)


def test_trees_are_refused_on_a_card_with_the_reason():
    from flesim.consumers.inference.gpu import on_gpu

    with pytest.raises(BadInput, match="runs networks trained by flesim"):
        on_gpu(load_models({"lambda": "bdt"})[0]["lambda"], np)


@pytest.mark.skipif(
    not importlib.util.find_spec("cupy") and not os.environ.get("HAS_GPU_EXTRA"), reason="CuPy is not installed"
)
def test_the_gpu_extra_brings_the_cublas_that_cupy_loads_for_a_matrix_product():
    script = "import cupy; from cupy_backends.cuda.libs import cublas; print(open('/proc/self/maps').read())"
    mapped = subprocess.run([sys.executable, "-c", script], text=True, capture_output=True, check=True).stdout.split()
    assert any(path.startswith(sys.prefix) and "libcublasLt" in path for path in mapped)


@pytest.mark.parametrize("command", [["run"], ["bench"], ["stress"]])
def test_without_a_card_there_is_one_clear_error_and_no_fallback(command, tmp_path):
    arguments = [sys.executable, "-m", "flesim", *command, "--device", "cuda", "--out", tmp_path / "out"]
    done = subprocess.run(arguments, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, text=True, capture_output=True)
    assert done.returncode == 2
    assert "--device cuda" in done.stderr and "Traceback" not in done.stderr
