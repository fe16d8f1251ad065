"""What a role or a command does first, before it imports anything slow."""

import ctypes
import gc
import importlib
import logging
import os
import platform
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from flesim.launch.supervisor import is_supervised, supervisor_link
from flesim.stream.delivery.process import DRAIN_SIGNAL, STOP_SIGNALS

LAUNCHED = "FLESIM_LAUNCHED"
"""Set by `flesim run`, which has checked the settings and does the talking."""
OPTION_VARIABLES = tuple(
    f"FLESIM_{name}"
    for name in ("CONFIG", "RATE", "LEVEL", "MODEL", "SELECTOR", "LISTEN", "METRICS_PORT", "SECRET_FILE")
)
"""These stand in for options. `flesim run` has read them, so its roles are not given them."""
THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "NUMBA", "NUMEXPR")
GLIBC = platform.libc_ver()[0] == "glibc"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
USUAL_COLLECTION = gc.get_threshold()
RARE_COLLECTION = 200_000
"""New objects between two collections, until `settle`. Imports make little garbage, but compiling makes much."""


def become_role(role: str) -> None:
    # A role that has not joined holds nothing. As a container's first process it would ignore these otherwise
    for number in (*STOP_SIGNALS, DRAIN_SIGNAL):
        signal.signal(number, lambda *_: os._exit(0))
    # A run scales by processes, and pools sized to the machine would only fight each other
    os.environ.update({f"{pool}_NUM_THREADS": "1" for pool in THREAD_POOLS} | {"ARROW_IO_THREADS": "1"})
    gc.set_threshold(RARE_COLLECTION)
    sys.setswitchinterval(0.001)
    _keep_freed_memory()
    if is_supervised():
        supervisor_link.attach()
    if is_launched():
        logging.basicConfig(format="%(message)s", level=logging.WARNING)
    else:
        logging.basicConfig(format=f"%(asctime)s {role}: %(message)s", datefmt="%H:%M:%S", level=logging.WARNING)
        logging.getLogger("flesim").setLevel(logging.INFO)
    load_arrow_without_pandas()


def prepare_for_kernels() -> None:
    """For a command that runs kernels on tables, and needs neither pandas nor Numba's linear algebra."""
    gc.set_threshold(RARE_COLLECTION)
    _keep_freed_memory()
    load_arrow_without_pandas()
    load_numba_alone()


def settle() -> None:
    """After warm-up: gives back what compiling left behind, and spares the collector a walk through all that stays."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(*USUAL_COLLECTION)
    if GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
    supervisor_link.start_heartbeat()


def is_launched() -> bool:
    return LAUNCHED in os.environ


def load_arrow_without_pandas() -> None:
    """Arrow looks for pandas once, at its first array. Where that is installed it costs a second and 50 MB."""
    import pyarrow as pa

    with _hidden("pandas"):
        pa.array([0])


def load_numba_alone() -> None:
    """At its first kernel Numba loads SciPy's BLAS and Awkward's extension. Ours use neither, and they take 0.6 s."""
    with _hidden("scipy.linalg"), _hidden("awkward"), warnings.catch_warnings(action="ignore"):
        importlib.import_module("numba.core.entrypoints").init_all()
        importlib.import_module("numba.np.arraymath")


@contextmanager
def _hidden(module: str) -> Iterator[None]:
    class Hiding:
        def find_spec(self, name: str, *_: object, **__: object) -> None:
            if name == module:
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, finder := Hiding())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def _keep_freed_memory() -> None:
    """glibc hands blocks of a slice's size back to the kernel, and then every slice pays for its pages anew."""
    if GLIBC:
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 64 << 20)
