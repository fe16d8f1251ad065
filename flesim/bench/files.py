"""Tables and commands, on a small and a large input. The large one is ten times the middle one."""

import importlib.util
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import flesim
from flesim.analysis.targets import Figure, at_most
from flesim.bench.harness import Workload, command_s, seconds
from flesim.producers.generators.file import GeneratorFile
from flesim.producers.generators.settings import GeneratorSettings

SMALL, USUAL, LARGE = 20, 5_000, 50_000


def _write_oscar(path: Path, collisions: int, seed: int) -> int:
    """Pions in the laboratory's frame. Returns how many."""
    rng, particles = np.random.default_rng(seed), 200
    with path.open("w") as file:
        file.write("#!OSCAR2013 particle_lists t x y z mass p0 px py pz pdg ID charge\n")
        for event in range(collisions):
            p = rng.normal((0, 0, 1.5), 0.3, (particles, 3))
            file.write(f"# event {event} out {particles}\n")
            energy = np.sqrt((p**2).sum(axis=1) + 0.138**2)
            np.savetxt(file, np.column_stack([energy, p]), "200 0 0 0 0.138 %.6f %.6f %.6f %.6f 211 0 1")
            file.write(f"# event {event} end 0 impact 0.0\n")
    return collisions * particles


def tables(workload: Workload) -> Iterator[Figure]:
    tracks = flesim.read_tracks(workload.tracks_file(workload.sized(USUAL)))
    for suffix in (".parquet", ".csv", ".root"):
        path, start = workload.new_path(suffix), time.process_time()
        flesim.write_table(tracks, path)
        yield Figure(f"writing {suffix}", len(tracks) / (time.process_time() - start) / 1e6, unit="M tracks per CPU s")
        rate = len(tracks) / seconds(partial(flesim.read_tracks, path), 3) / 1e6
        yield Figure(f"reading {suffix}", rate, unit="M tracks per CPU s")
    path, collisions = workload.new_path(".oscar"), workload.sized(1_000)
    particles = _write_oscar(path, collisions, workload.seed)
    spent = seconds(lambda: GeneratorFile(path, GeneratorSettings(frame="lab")).read(0, collisions), 3)
    yield Figure("reading OSCAR2013", particles / spent / 1e6, unit="M particles per CPU s")


def python(workload: Workload) -> Iterator[Figure]:
    for collisions in (SMALL, workload.sized(USUAL), workload.sized(LARGE)):
        tracks = flesim.read_tracks(workload.tracks_file(collisions))
        for model in (None, "default"):
            spent = seconds(partial(flesim.find_lambdas, tracks, model=model), 3) / collisions * 1e6
            yield Figure(f"find_lambdas, {collisions:,} collisions, model {model}", spent, unit="µs a collision")


def commands(workload: Workload) -> Iterator[Figure]:
    """Wall-clock time, start-up included, with the kernels compiled."""
    yield Figure("--help", statistics.median(command_s("--help") for _ in range(5)), at_most(0.3), unit="s")
    command_s("find", workload.tracks_file(SMALL), "--out", workload.new_path(".parquet"))
    for collisions in (SMALL, workload.sized(USUAL), workload.sized(LARGE)):
        tracks = workload.new_path(".parquet")
        spent = command_s("simulate", "--events", collisions, "--seed", workload.seed, "--out", tracks)
        yield Figure(f"simulate, {collisions:,} collisions", spent, unit="s")
        spent = command_s("find", tracks, "--out", workload.new_path(".parquet"))
        yield Figure(f"find, {collisions:,} collisions", spent, unit="s")
    run = workload.new_path()
    yield Figure("run, one slice, to its report", command_s("run", "--events", 100, "--out", run), unit="s")
    yield Figure("report", command_s("report", run, "--out", workload.new_path()), unit="s")
    collisions = workload.sized(20_000)
    spent = command_s("scan", "--events", collisions, "--out", workload.new_path())
    yield Figure(f"scan, {collisions:,} collisions", spent, unit="s")
    if importlib.util.find_spec("torch"):
        spent = command_s("train", "--events", workload.sized(USUAL), "--out", workload.new_path(".zip"))
        yield Figure(f"train, {workload.sized(USUAL):,} collisions", spent, unit="s")
