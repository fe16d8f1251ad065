"""How kernels are compiled and cached."""

import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps
from numba.extending import overload, register_jitable

# Fused multiply-add and no more: full fastmath lets the bits of a result depend on its neighbours in a batch.
ARITHMETIC: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
# On a CPU these inherit their caller's fastmath. Naming it here would give a GPU all of it, which assumes away NaN.
INLINE: dict[str, Any] = {"forceinline": True, "error_model": "numpy"}

_ROOT = Path(__file__).parents[2]
"""Holds stream/, producers/ and consumers/, in which all kernels lie."""
_IMPORT = re.compile(r"^from (flesim[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Marks a small function for use inside kernels, on any device. From Python it runs as plain Python."""
    return cast(Function, register_jitable(**INLINE)(function))


def compiled_as[Function: Callable[..., Any]](function: Any, **options: Any) -> Callable[[Function], Function]:
    """Decorates what maps the argument types of a plain function to the body that kernels inline in its place."""
    return cast(Callable[[Function], Function], overload(function, jit_options=INLINE, strict=False, **options))


def compiled[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compiles an entry point that releases the GIL, and caches it on disk.

    Numba notices edits to the entry point's own file only. It also numbers the files of a folder without a lock, and
    loads one without checking whose code it holds. So each piece of machine code gets a cache folder of its own.
    """
    dispatcher: Any = numba.njit(nogil=True, **ARITHMETIC, **options)(function)
    sources = _fingerprint(function.__module__)

    def compile_cached(signature: Any) -> Any:
        with global_compiler_lock:
            shared = numba.config.CACHE_DIR
            numba.config.CACHE_DIR = str(cache_root() / sources / _variant(dispatcher, signature))
            try:
                dispatcher.enable_caching()
            finally:
                numba.config.CACHE_DIR = shared
            return type(dispatcher).compile(dispatcher, signature)

    dispatcher.compile = compile_cached
    return cast(Function, dispatcher)


def _variant(dispatcher: Any, signature: Any) -> str:
    """A hash of all that Numba tells a function's machine codes apart by, and of the settings that it overlooks."""
    closure = dumps([cell.cell_contents for cell in dispatcher.py_func.__closure__ or ()])
    cpu = dispatcher.targetctx.codegen().magic_tuple(), numba.config.CPU_NAME  # A name narrows the lanes
    return _hash(str(signature), closure, cpu, numba.__version__, numba.config.BOUNDSCHECK)


def _hash(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


@functools.cache
def cache_root() -> Path:
    """FLESIM_CACHE_DIR or the user's cache folder. Where that is read-only, a private folder for this process."""
    root = Path(os.environ.get("FLESIM_CACHE_DIR") or platformdirs.user_cache_dir("flesim"))
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError:
        return Path(_scratch().name)
    return root


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="flesim-")


@functools.cache
def _fingerprint(module: str) -> str:
    """A hash of a module, of what it imports from flesim however indirectly, and of what gives lanes their meaning."""
    sources: dict[str, str] = {}
    waiting = [module, *(f"{__package__}.{path.stem}" for path in Path(__file__).parent.glob("*.py"))]
    while waiting:
        name = waiting.pop()
        path = _ROOT.joinpath(*name.split(".")[1:]).with_suffix(".py")
        if name not in sources and path.is_file():
            sources[name] = path.read_text(encoding="utf-8")
            for package, names in _IMPORT.findall(sources[name]):
                waiting += [package, *(f"{package}.{member}" for member in re.findall(r"\w+", names))]
    return _hash(*sorted(sources.items()))
