"""Runs the groups of benchmarks, prints each figure as it comes, and writes them all as JSON."""

import json
import platform
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import llvmlite.binding

from flesim.analysis.targets import Figure, require_met
from flesim.bench import files, gpu, kernels, streams, tracking
from flesim.bench.harness import Workload, print_figure, temporary_workload
from flesim.stream.errors import BadInput
from flesim.stream.io.files import claim_folder
from flesim.stream.kernels.device import open_device
from flesim.stream.threads import usable_cores

GROUPS: dict[str, dict[str, Callable[[Workload], Iterator[Figure]]]] = {
    "cpu": {
        "simulation": kernels.simulation,
        "wire": kernels.wire,
        "hits": tracking.hit_finder,
        "tracker": tracking.tracker,
        "finders": kernels.finders,
        "models": kernels.models,
        "worker": kernels.worker,
        "tables": files.tables,
        "python": files.python,
        "commands": files.commands,
        "stream": streams.stream,
        "raw": streams.raw,
        "scaling": streams.scaling,
    },
    "cuda": {"agreement": gpu.agreement, "throughput": gpu.throughput, "stream": gpu.stream},
}


def run_suite(names: Sequence[str], device: str, seed: int, scale: float, out: Path | None) -> None:
    if device not in GROUPS:
        raise BadInput(f"--device must be cpu or cuda, not {device!r}")
    groups = GROUPS[device]
    if unknown := [name for name in names if name not in groups]:
        raise BadInput(f"there is no group {unknown[0]!r} on {device}: choose among {', '.join(groups)}")
    machine = {
        "processor": llvmlite.binding.get_host_cpu_name(),
        "cores": usable_cores(),
        "device": open_device(device).name,
        "python": platform.python_version(),
    }
    path = claim_folder(out, "bench") / "bench.json"
    print(", ".join(f"{key} {value}" for key, value in (machine | {"seed": seed}).items()))
    figures, rows = [], []
    with temporary_workload(seed, scale, path.parent) as workload:
        for name in names or groups:
            print(f"\n{name}", flush=True)
            for figure in groups[name](workload):
                figures.append(print_figure(figure))
                rows.append(_row(name, figure))
                path.write_text(
                    json.dumps({"machine": machine, "seed": seed, "scale": scale, "figures": rows}, indent=1)
                )
    print(f"\nWrote {path}")
    require_met(figures)


def _row(group: str, figure: Figure) -> dict[str, object]:
    return {
        "group": group,
        "name": figure.name,
        "value": figure.value,
        "unit": figure.unit,
        "least": figure.bounds.low,
        "most": figure.bounds.high,
        "beside": figure.beside,
        "met": figure.met,
    }
