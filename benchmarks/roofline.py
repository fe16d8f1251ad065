"""Each kernel of the finder beside the limits that one core's arithmetic and memory set, on `minbias`.

    python benchmarks/roofline.py

Operations are counted by running a second copy of each kernel, in whose optimised code every block adds its vector
operations to a counter. Idle lanes count, and a division or a root counts as one.
"""

import re
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import llvmlite.binding
import numba
import numpy as np
from numba.core.codegen import CPUCodeLibrary

from flesim.bench.harness import (
    Workload,
    collisions_in,
    print_table,
    seconds,
)
from flesim.consumers.cbm.decays.finder import Finder
from flesim.consumers.cbm.events import events_of
from flesim.consumers.cbm.kept import TRACK_BYTES
from flesim.stream.data.field import Dipole
from flesim.stream.kernels import device, lanes
from flesim.stream.kernels.compile import ARITHMETIC
from flesim.stream.kernels.simd import WIDTH

OPERATION = re.compile(r"= (?:f(?:add|sub|mul|div)[ a-z]* <\d+ x float>|.*call.*@llvm\.sqrt\.v)")
TERMINATOR = re.compile(r"  (?:br|ret|switch|unreachable)\b")
OPERATIONS = np.zeros(1, np.int64)


def counting(code: str) -> str:
    lines, found, counter = [], 0, f"ptr inttoptr (i64 {OPERATIONS.ctypes.data} to ptr)"
    for number, line in enumerate(code.splitlines()):
        found += bool(OPERATION.search(line))
        if found and TERMINATOR.match(line):
            lines.append(f"  %counted{number} = atomicrmw add {counter}, i64 {found * WIDTH} monotonic")
            found = 0
        lines.append(line)
    return "\n".join(lines)


def counted_copy(kernel, arguments):
    optimise = CPUCodeLibrary._optimize_final_module

    def optimise_and_count(library):
        optimise(library)
        if library.name.endswith("whole_loop"):
            library._final_module = llvmlite.binding.parse_assembly(counting(str(library._final_module)))

    @numba.njit(_nrt=False, **ARITHMETIC)
    def whole_loop(items, arguments):
        for item in range(items):
            kernel(item, *arguments)

    with mock.patch.object(CPUCodeLibrary, "_optimize_final_module", optimise_and_count):
        whole_loop(0, arguments)
    return whole_loop


@numba.njit(**ARITHMETIC)
def multiply_and_add(values, rounds):
    """Eight independent chains, which fill two pipelines of four cycles."""
    x = lanes.load(values, 0, WIDTH)
    a, b, c, d, e, f, g, h = x, x + 1, x + 2, x + 3, x + 4, x + 5, x + 6, x + 7
    for _ in range(rounds):
        a, b, c, d, e, f, g, h = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x, f * x + x, g * x + x, h * x + x
    return lanes.total(a + b + c + d + e + f + g + h)


def main() -> None:
    workload = Workload(int(time.time()), Path(tempfile.gettempdir()))
    slices, settings = workload.slices("minbias", 12_000), workload.settings("minbias").finder
    built = [(each.data["tracks"], events_of(each, settings)) for each in slices]
    finder, collisions = Finder(settings, Dipole()), collisions_in(slices)
    spent, operations, copies = Counter(), Counter(), {}
    finder.warm_up()
    launch = device.Device.launch

    def timed(self, kernel, items, *arguments):
        start = time.thread_time()
        launch(self, kernel, items, *arguments)
        spent[kernel] += (time.thread_time() - start) / 5

    def counted(self, kernel, items, *arguments):
        if kernel not in copies:
            copies[kernel] = counted_copy(kernel, arguments)
        OPERATIONS[0] = 0
        copies[kernel](items, arguments)
        operations[kernel] += int(OPERATIONS[0])

    for instead, repeats in ((counted, 1), (timed, 5)):
        with mock.patch.object(device.Device, "launch", instead):
            for events in built * repeats:
                finder.find(*events)

    peak = 16 * WIDTH * 10**7 / seconds(partial(multiply_and_add, np.full(WIDTH, 0.5, np.float32), 10**7))
    block = np.ones(1 << 25, np.int64)
    bandwidth = block.nbytes / seconds(block.sum)
    reading = TRACK_BYTES * sum(len(tracks) for tracks, _ in built) / collisions / bandwidth
    print(f"One core: {peak / 1e9:.0f} GFLOP/s; {bandwidth / 1e9:.0f} GB/s, or {reading * 1e6:.2f} µs a collision.")
    rows = []
    for kernel, total in operations.items():
        each, taken = total / collisions, spent[kernel] / collisions
        rows.append([f"`{kernel.__name__}`", f"{each:,.0f}", f"{each / peak * 1e6:.2f}", f"{taken * 1e6:.2f}"])
    print_table(["Kernel", "Operations a collision", "µs at the arithmetic limit", "µs taken"], rows)


if __name__ == "__main__":
    main()
