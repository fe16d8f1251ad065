"""Tracks tables as users bring them, made by the simulation."""

import numpy as np
import pyarrow as pa

from flesim.cli import build_app
from flesim.config import load_settings
from flesim.producers.cbm.export import track_columns
from flesim.producers.cbm.plan import BeamPlan
from flesim.producers.cbm.simulation import Simulation
from flesim.stream.data.field import Dipole
from flesim.stream.data.tracks import PRIMARY_VERTEX
from flesim.stream.io.tables import write_table

TRUTH = ["mc_pdg", "mc_mother", "mc_mother_pdg"]


def command(*words):
    build_app()([str(word) for word in words], standalone_mode=False)


def simulated(collisions, *overrides, seed=1, vertices=False, config="minbias"):
    """With no notes. Given vertices are the true ones, smeared by their errors."""
    settings = load_settings(config, overrides)
    times = BeamPlan(settings.simulation, seed, collisions).arrivals.times(0, collisions)
    collided = Simulation(settings.simulation, settings.magnet(), seed).collide(0, times)
    columns = track_columns(collided, truth=True)
    if vertices:
        true, sigma = collided.truth["collisions"], np.array([[15e-4], [15e-4], [50e-4]])
        places = np.array([true[axis] for axis in "xyz"]) + sigma * np.random.default_rng(seed).normal(
            size=(3, collisions)
        )
        rows = np.vstack([places, np.broadcast_to(sigma**2, places.shape)]).astype(np.float32)
        columns |= dict(zip(PRIMARY_VERTEX, rows[:, collided.truth["tracks"]["collision"]], strict=True))
    return pa.table(columns)


def changed(table, **changes):
    """Each column by a function of it, or by a factor."""
    for name, change in changes.items():
        values = table[name].to_numpy()
        values = change(values) if callable(change) else values * change
        table = table.set_column(table.column_names.index(name), name, [values])
    return table


def moved(table, place):
    offsets = {prefix + axis: by for axis, by in zip("xyz", place, strict=True) for prefix in ("", "pv_")}
    return changed(
        table, **{name: lambda v, by=by: v + by for name, by in offsets.items() if name in table.column_names}
    )


def in_units(table, length=1.0, qp=1.0):
    units = (length, length, 1, 1, qp)
    covariance = {f"c{row}{column}": units[row] * units[column] for row in range(5) for column in range(row + 1)}
    return changed(table, x=length, y=length, z=length, qp=qp, **covariance)


def write_dipole_map(path, place=(0, 0, 0), length=1.0):
    points = [axis.ravel() for axis in np.meshgrid([-60.0, 60.0], np.arange(-50.0, 51, 5), np.arange(-10.0, 111, 5))]
    columns = [*((axis + by) * length for axis, by in zip(points, place, strict=True)), *Dipole().at(*points)]
    write_table(path, pa.table(columns, names=["x", "y", "z", "bx", "by", "bz"]))
    return path


def good_sample(seed):
    """A table that is what it says, how to name its field, and where its target is."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    name, strength = pick(("scale", 1), ("scale", 1), ("scale", 0.5), ("scale", -1), ("tesla", -1), ("tesla", 1.6))
    detector = "simulation.detector."
    what_if = pick(
        *([],) * 6,
        [f"simulation.yields.{species}=0" for species in ("lambda", "sigma_zero", "xi", "xi_zero", "omega")],
        [detector + "dead_stations=[1, 2]"],
        [detector + "hit_resolution_um=100", detector + "hit_time_ns=10"],
        [detector + "thickness=0.02"],
        [detector + "stations_cm=[8, 12, 20, 30, 40, 60, 80, 100]"],
        [detector + "tracking.mixed=0", detector + "tracking.fakes=0", detector + "scattering_tail=0"],
        [detector + "tracking.mixed=0.3", detector + "tracking.fakes=0.2"],
        ["simulation.beam.width_mm=0", "simulation.beam.target_um=0"],
        ["simulation.beam.width_mm=4", "simulation.beam.target_um=1000"],
        [f"simulation.beam.momentum_gev={pick(3.3, 30)}"],
    )
    overrides = [
        f"field.{name}={strength}",
        f"simulation.centrality={pick('minbias', 'minbias', 'central', [0.6, 1.0], [0.9, 1.0])}",
        f"simulation.beam.rate={pick('1kHz', '1MHz', '10MHz', '10MHz', '30MHz')}",
    ]
    table = simulated(pick(1, 1, 2, 5, 20, 100, 400), *overrides, *what_if, seed=seed, vertices=rng.random() < 0.3)
    if secondaries := rng.random() < 0.2:
        table = table.filter(table["mc_mother"].to_numpy() >= 0)
    table = table.drop_columns([*pick([], ["event"], ["time"]), *pick([], ["tof_m2"]), *pick([], TRUTH)])
    table = table.take(
        pick(np.arange, np.arange, rng.permutation, lambda _: np.argsort(table["qp"].to_numpy() > 0, kind="stable"))(
            len(table)
        )
    )
    place = (0, 0, 0) if secondaries else pick((0, 0, 0), (0, 0, -44))
    return moved(table, place), {f"field_{name}": strength * pick(1, 1, 0.97, 1.03)}, place
