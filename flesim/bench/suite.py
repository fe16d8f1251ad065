"""Runs the groups of benchmarks, prints each figure as it comes, and writes them all as JSON."""

import json
import platform
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import llvmlite.binding

from flesim.bench import files, gpu, kernels, streams
from flesim.bench.harness import Figure, Workload
from flesim.stream.errors import BadInput, FlesimError
from flesim.stream.io.files import claim_folder
from flesim.stream.kernels.device import open_device
from flesim.stream.threads import usable_cores

GROUPS: dict[str, dict[str, Callable[[Workload], Iterator[Figure]]]] = {
    "cpu": {
        "simulation": kernels.simulation,
        "wire": kernels.wire,
        "finders": kernels.finders,
        "models": kernels.models,
        "worker": kernels.worker,
        "tables": files.tables,
        "python": files.python,
        "commands": files.commands,
        "stream": streams.stream,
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
    rows = []
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        for name in names or groups:
            print(f"\n{name}", flush=True)
            for figure in groups[name](Workload(seed, Path(scratch), scale)):
                print(_line(figure), flush=True)
                rows.append({"group": name, **asdict(figure), "met": bool(figure.met)})
                path.write_text(
                    json.dumps({"machine": machine, "seed": seed, "scale": scale, "figures": rows}, indent=1)
                )
    print(f"\nWrote {path}")
    if missed := [row["name"] for row in rows if not row["met"]]:
        raise FlesimError(f"missed: {'; '.join(missed)}")


def _line(figure: Figure) -> str:
    value = f"{figure.value:,.0f}" if figure.value >= 100 else f"{figure.value:.3g}"
    bounds = [
        f"{word} {bound:,g}"
        for word, bound in (("at least", figure.least), ("at most", figure.most))
        if bound is not None
    ]
    notes = "; ".join(filter(None, ["MISSED" * (not figure.met), *bounds, figure.beside]))
    return f"  {figure.name:<54} {value:>10} {figure.unit:<20} {notes}".rstrip()
