"""Follows the truth from a slice's digis or hits to the tracks that were found in it.

A collision is judged in the slice that tracked its first hits, and by the tracks of that run of hits. So it is judged
once, and alike for any slice length.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.hits.finder import DigiHits
from flesim.consumers.cbm.slice_tracker import TrackedSlice
from flesim.consumers.cbm.tallies import PARTICLE_CLASSES, PARTICLE_COUNTS
from flesim.consumers.cbm.truth.hit_labels import hit_truth
from flesim.consumers.cbm.truth.matching import checked_truth, require_rows
from flesim.consumers.cbm.truth.track_figures import crosses_enough, particle_counts
from flesim.consumers.cbm.truth.track_labels import MATCHED_PERCENT, match_tracks
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.columns import Array, Columns, columns_of, taken
from flesim.stream.data.digis import CHARGE_BITS
from flesim.stream.data.hits import CLUSTERS, MOST_STATIONS
from flesim.stream.data.timeslice import LATEST_PS, TimeSlice
from flesim.stream.data.truth import COLLISIONS, DECAYS, OWNERS, SEEN_PARTICLES, TRACK_TRUTH, Origin
from flesim.stream.errors import BadInput
from flesim.stream.kernels.compile import compiled, inline

FIRST_HIT_PS = 10_000
"""A collision with no hit this soon after it has none that would place it, and is judged in the slice of its time."""
CASCADE_PDG = [abs(channel.pdg) for channel in CHANNELS.values() if channel.v0]
_OF_A_GHOST = {"mc_pdg": 0, "mc_mother_pdg": 0, "origin": int(Origin.FAKE)}


class FollowedTruth(NamedTuple):
    time_slice: TimeSlice
    """With the truth that a slice of the found tracks would have."""
    counts: Columns
    """By tally."""


def follow_to_tracks(time_slice: TimeSlice, tracked: TrackedSlice) -> FollowedTruth:
    batches, found, runs = time_slice.truth, tracked.found, tracked.hit_runs
    particles = checked_truth(batches, "particles", SEEN_PARTICLES)
    decays, collisions = checked_truth(batches, "decays", DECAYS), checked_truth(batches, "collisions", COLLISIONS)
    seen, hits = len(particles["p"]), columns_of(tracked.with_hits.data["hits"], ("time", "station"))
    require_rows(particles["collision"], 0, len(collisions["time"]), "particles.collision", "collisions")

    hit_particle = _hit_particles(time_slice, tracked, seen)
    matches = match_tracks({"mc_particle": hit_particle}, found.events.offsets, found.hit_offsets, found.hit_rows)
    if "digis" in time_slice.data:
        _match_through_merged_clusters(time_slice, tracked, hit_particle, matches.particle)
    particle = matches.particle.take(tracked.order)
    tracks = {
        name: np.append(particles[name], particles[name].dtype.type(_OF_A_GHOST.get(name, -1))).take(particle)
        for name in TRACK_TRUTH.names
    }

    first_hit = hits["time"].searchsorted(collisions["time"])
    has_hits = np.append(hits["time"], LATEST_PS).take(first_hit) - collisions["time"] <= FIRST_HIT_PS
    run = np.where(has_hits, runs.offsets.searchsorted(first_hit, "right") - 1, -1)
    in_core = np.where(has_hits, (run >= 0) & (run < len(runs)), collisions["in_core"])
    track_run = np.repeat(np.arange(len(runs)), np.diff(found.events.offsets))  # The order keeps runs together
    (judged,) = (np.append(run, -1).take(tracks["collision"]) == track_run).nonzero()
    collision, tracks["collision"] = tracks["collision"].take(judged), np.full(len(particle), -1, np.int32)
    tracks["collision"][judged] = collision
    collisions |= {"in_core": in_core, "tracks": np.bincount(collision, minlength=len(run)).astype(np.int32)}

    track_of = np.full(seen + 1, -1, np.int32)
    track_of[particle.take(judged)] = judged
    is_cascade = np.isin(np.abs(decays["pdg"]), CASCADE_PDG)
    for name in ("track_pos", "track_neg", "track_bachelor"):
        require_rows(decays[name], -1, seen, f"decays.{name}", "particles")
        decays[name] = track_of.take(decays[name])
    has_tracks = (decays["track_pos"] >= 0) & (decays["track_neg"] >= 0)
    decays["reconstructed"] = has_tracks & (~is_cascade | (decays["track_bachelor"] >= 0))

    is_judged = crosses_enough(_stations(hit_particle, hits["station"], seen)) & in_core.take(particles["collision"])
    described = {"mc_p": particles["p"], "mc_primary": particles["origin"] == Origin.PRIMARY}
    described |= {"mc_mother_pdg": particles["mc_mother_pdg"], "tracks": np.bincount(particle.take(judged), None, seen)}
    by_class = particle_counts(taken(described, np.flatnonzero(is_judged)))
    (timed,) = (tracked.details["wall_hit"] >= 0).nonzero()
    wall_particle = _owners(time_slice, "wall_hits", seen).take(tracked.details["wall_hit"].take(timed))
    counts = {
        "tracked_particles": np.array(
            [[by_class[name, what] for what in PARTICLE_COUNTS] for name in PARTICLE_CLASSES]
        ),
        "track_matches": _split(particle >= 0),
        "hit_matches": _split(hit_particle[runs.offsets[0] : runs.offsets[-1]] >= 0),
        "wall_matches": _split((wall_particle >= 0) & (wall_particle == particle.take(timed))),
    }
    tables = {"tracks": (tracks, TRACK_TRUTH), "decays": (decays, DECAYS), "collisions": (collisions, COLLISIONS)}
    truth = {name: pa.record_batch(list(own.values()), schema=schema) for name, (own, schema) in tables.items()}
    return FollowedTruth(replace(time_slice, truth=truth), counts)


def _split(is_right: Array) -> Array:
    right = np.count_nonzero(is_right)
    return np.array([right, len(is_right) - right])


def _owners(time_slice: TimeSlice, name: str, particles: int) -> Array:
    owners = checked_truth(time_slice.truth, name, OWNERS)["particle"]
    if len(owners) != (rows := len(time_slice.data.get(name, ()))):
        raise BadInput(f"the slice has {rows} {name}, but truth for {len(owners)}")
    require_rows(owners, -1, particles, f"{name}.particle", "particles")
    return owners


def _hit_particles(time_slice: TimeSlice, tracked: TrackedSlice, particles: int) -> Array:
    if "digis" not in time_slice.data:
        return _owners(time_slice, "hits", particles)
    data = tracked.with_hits.data
    found = DigiHits(data["hits"], data["clusters"], data["cluster_digis"]["row"].to_numpy(), np.zeros(0))
    charge = data["digis"]["digi"].to_numpy().astype(np.uint8) & np.uint8((1 << CHARGE_BITS) - 1)
    return hit_truth(found, {"mc_particle": _owners(time_slice, "digis", particles)}, charge)["mc_particle"]


def _match_through_merged_clusters(
    time_slice: TimeSlice, tracked: TrackedSlice, hit_particle: Array, matched: Array
) -> None:
    """A hit has one label, but as in CBM it counts for every particle with a digi in both of its clusters."""
    data, found = tracked.with_hits.data, tracked.found
    sides, clusters = columns_of(data["hits"], CLUSTERS).values(), columns_of(data["clusters"], ("first", "strips"))
    digis = (
        *clusters.values(),
        data["cluster_digis"]["row"].to_numpy(),
        time_slice.truth["digis"]["particle"].to_numpy(),
    )
    _match_ghosts(found.hit_offsets, found.hit_rows, hit_particle, tuple(sides), digis, matched)


@inline
def _has_digi(digis: tuple[Array, ...], cluster: int, particle: int) -> bool:
    first, strips, members, owner = digis
    found = False
    for place in range(first[cluster], first[cluster] + strips[cluster]):
        found |= owner[members[place]] == particle
    return found


@compiled
def _match_ghosts(
    offsets: Array, rows: Array, hit_particle: Array, sides: tuple[Array, ...], digis: tuple[Array, ...], matched: Array
) -> None:
    for track in np.flatnonzero(matched < 0):
        hits, most = rows[offsets[track] : offsets[track + 1]], 0
        for particle in hit_particle[hits]:
            shared = 0
            for hit in hits:
                shared += _has_digi(digis, sides[0][hit], particle) and _has_digi(digis, sides[1][hit], particle)
            if particle >= 0 and shared > most and 100 * shared >= MATCHED_PERCENT * len(hits):
                matched[track], most = particle, shared


@compiled
def _stations(hit_particle: Array, station: Array, particles: int) -> Array:
    """For each particle, a bit for each station in which it has a hit."""
    bits = np.zeros(particles + 1, np.int32)
    for hit in range(len(station)):
        bits[hit_particle[hit] + 1] |= 1 << (station[hit] & MOST_STATIONS - 1)
    return bits[1:]
