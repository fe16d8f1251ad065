"""The one check of a tracks table, which also finds its target. The tracks vouch for themselves.

Most meet in one point, their χ² to it has a known scale, and Λ peak at their mass. One pass of the finder over the
first few thousand shows that all is well. Only otherwise is a larger sample fitted, to move the target or name a cause.
A table is refused on clear evidence alone, so one too small to show anything passes.
"""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.chain import run_stages
from flesim.consumers.cbm.checks.beam_spot import (
    BeamSpot,
    axis_crossing,
    crossing,
    fit_beam_spot,
    impacts,
    place_faults,
    strength_faults,
    usable_tracks,
)
from flesim.consumers.cbm.checks.columns import ENOUGH, column_faults, median
from flesim.consumers.cbm.checks.table_start import SAMPLE_TRACKS, TableStart
from flesim.consumers.cbm.checks.vertices import (
    OPEN,
    VERTEX_TRACKS,
    SampleVertices,
    centre,
    misplaced_peak,
    roundest,
    search,
)
from flesim.consumers.cbm.events import EventBuilder
from flesim.consumers.cbm.kalman.field_model import FieldModel, fit_field
from flesim.consumers.cbm.settings import FinderSettings
from flesim.consumers.cbm.stage import StageTimes
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.columns import Array, Columns, columns_of
from flesim.stream.data.field import Field, Scaled, Uniform
from flesim.stream.data.geometry import ORIGIN, Target
from flesim.stream.data.tracks import LONGEST_EVENT_PS, STATE, Events
from flesim.stream.errors import Implausible
from flesim.stream.io.fields import FieldSettings
from flesim.stream.io.ordering import KeyedRows, key_column, separate_runs
from flesim.stream.io.pieces import TracksPiece, pieces

GLANCE_TRACKS, FITTED_TRACKS = 4000, 5000
GLANCE_ONE_IN = 60
"""A large table can afford a longer look, which places its target more finely."""
THICK, THICKEST_CM = FinderSettings(beam_sigma=1.0, target_sigma=1.5), 10.0
MOST_ASTRAY, COARSE_VERTEX_CM = 0.05, 0.015
"""Beyond these, given vertices are compared with fitted ones: the share that few of their tracks fit, and their σ."""
FEWEST_TRACKS = 8
"""Fewer cannot tell a target from a decay."""
LEVER_CM = (2.0, 250.0)
"""From the target to a typical first hit."""
DECAY_PRODUCTS_CM, FEW_TRACKS_CM = 4.0, 25.0
"""How far they may mislead about the target, and how far a handful of tracks may."""
MEETS = 0.4
"""With this share of the tracks on primary vertices, they meet."""
MISPLACED_CM = np.array([0.5, 0.5, 0.03])
"""From the tracks' own meeting point, beyond its error, to a target that cannot be theirs."""
USUAL_CHI2, POSSIBLE_CHI2 = (0.6, 3.0), (0.3, 12.0)
"""The median χ²prim of a sample that needs no second look, and of primaries whose errors are roughly right."""
CROWDED, CROWDED_BY_TIME = 1500, 12_000
"""Tracks in an event: four central collisions, and more than any beam piles up."""
UNSMEARED_CM, PRIMARIES_APART_CM, SAME_VERTEX_CM = 0.002, 0.08, 0.003
"""At the target: tracks closer than the first are a generator's own, and those within the second are primaries."""


class Placement(NamedTuple):
    target: Target
    finder: FinderSettings
    """As they were given, but with a wider `target_sigma` for a thick or segmented target."""


class _Estimate(NamedTuple):
    place: Array
    tolerance: Array


class _Sample:
    def __init__(self, table: TableStart, size: int, settings: FinderSettings) -> None:
        piece = next(pieces(TracksPiece, [table.head], size, table.name))
        tracks, events = run_stages([EventBuilder(settings)], piece.for_chain(), StageTimes())
        self.timed = key_column(piece.rows.table.schema) == "time"
        self.tracks: pa.RecordBatch = tracks[events.offsets[0] : events.offsets[-1]]
        self.events = replace(events, offsets=events.offsets - events.offsets[0])
        self.columns: Columns = columns_of(self.tracks)

    @cached_property
    def given(self) -> Array:
        """The vertices that the table gives."""
        vertex = np.zeros((0, 6)) if self.events.vertex is None else self.events.vertex
        vertex = vertex[np.isfinite(vertex).all(axis=1)]
        typical = Target.at(np.sort(vertex[:, :3], axis=0)[len(vertex) // 2]) if len(vertex) else ORIGIN
        return vertex[~typical.stands_for_none(vertex[:, :3])]


def check_tracks(
    table: TableStart, field: FieldSettings, target: Target | None, settings: FinderSettings, refuse: bool = True
) -> Placement:
    """The target is the one given, or else the table's. Raises Implausible, unless `refuse` is false."""
    if not len(table.head) or (target is not None and not refuse):
        return Placement(target or table.noted, settings)
    check = _Check(table, field, target, settings)
    for fault in check.faults():
        if refuse:
            raise Implausible(f"{table.name}: {fault}")
    return Placement(check.target, check.settings)


def meeting_place(table: TableStart, field: FieldSettings) -> Target | None:
    """The target, if the tracks form primary vertices that show it. It finds no fault and gives no warning."""
    return _Check(table, field, None, FinderSettings()).meeting_place() if len(table.head) >= FEWEST_TRACKS else None


def repeated_event_faults(
    name: object, pairs: Iterable[tuple[KeyedRows, KeyedRows]], field: FieldSettings, target: Target
) -> Iterator[str]:
    """For pairs of runs of tracks that share an event number."""
    if runs := list(pairs):
        yield from _Check(TableStart(name, runs[0][0], 0), field, target, FinderSettings()).repeated_events(runs)


class _Check:
    def __init__(self, table: TableStart, field: FieldSettings, named: Target | None, settings: FinderSettings) -> None:
        self._table, self._field, self._named, self.settings = table, field, named, settings
        self.target = named or table.noted

    def faults(self) -> Iterator[str]:
        """Settles `target` and `settings` on the way."""
        glance = _Sample(self._table, GLANCE_TRACKS, self.settings)
        yield from column_faults(glance.columns, glance.events, glance.timed)
        size = min(self._table.rows // GLANCE_ONE_IN, SAMPLE_TRACKS)
        if len(glance.given):
            self._move(*centre(glance.given, self.settings))
        elif self._named is None and (z := self._far_crossing(glance.columns)) is not None:
            self.target, size = self.target.model_copy(update={"z": z}), SAMPLE_TRACKS
        sample = _Sample(self._table, size, self.settings) if size > 1.5 * GLANCE_TRACKS else glance
        if not self._settles(sample, may_move=size == SAMPLE_TRACKS and not len(glance.given)):
            self.target = self.target if len(glance.given) else self._named or self._table.noted
            yield from self._diagnosis(_Sample(self._table, SAMPLE_TRACKS, self.settings))
        if self._table.unordered is not None and not glance.timed:
            yield from self.repeated_events(separate_runs(self._table.unordered, 2 * VERTEX_TRACKS))

    def meeting_place(self) -> Target | None:
        sample = _Sample(self._table, GLANCE_TRACKS, self.settings)
        if self._settles(sample, may_move=False):
            return self.target
        start = crossing(sample.columns)
        if not self._is_in_reach(sample.columns, start[2]):
            return None
        spot = fit_beam_spot(sample.columns, start, self._field_model)
        if spot is None or (vertices := self._vertices_at(spot, sample)[1]) is None:
            return None
        # The place that was tried is only a guess, which must not win over a rounder one
        return roundest(*centre(vertices, self.settings), ORIGIN)

    def _far_crossing(self, tracks: Columns) -> float | None:
        """Where the first tracks cross, to a mm, if that is not where the target was expected."""
        if len(tracks["z"]) < ENOUGH:
            return None
        z = crossing({name: tracks[name][: GLANCE_TRACKS // 4] for name in STATE})[2]
        return round(float(z), 1) if abs(z - self.target.z) > 2 * OPEN.target_sigma else None

    def _move(self, place: Array, tolerance: Array) -> None:
        self.target = self._named or roundest(place, tolerance, self._table.noted)

    def _search(self, sample: _Sample, fitted: bool = False) -> SampleVertices:
        events = replace(sample.events, vertex=None) if fitted else sample.events
        priors = OPEN if self.settings.target_sigma < OPEN.target_sigma else self.settings
        return search(sample.tracks, events, self._field.seen_from(self.target), self.target, priors)

    def _settles(self, sample: _Sample, may_move: bool) -> bool:
        """Whether all is as usual, with the target where it is or, if it may move, where the vertices put it."""
        if not self._is_in_reach(sample.columns, self.target.z) or self._field.peaks_at(self.target):
            return False
        found = self._search(sample)
        if not (
            USUAL_CHI2[0] < median(found.chi2_prim) < USUAL_CHI2[1]
            and found.on_firm_vertices > len(sample.tracks) / 2
            and not (found.astray.mean() > MOST_ASTRAY or median(sample.given[:, 3]) > COARSE_VERTEX_CM**2)
            and (len(sample.given) or self._thickness(found.firm_vertices) is None)
            and misplaced_peak(found.masses, sigmas=2) is None
        ):
            return False
        if may_move and self._named is None:
            self._move(*centre(found.firm_vertices, self.settings))
            return True
        return roundest(*centre(found.firm_vertices, self.settings, sigmas=3), self.target) == self.target

    def _thickness(self, vertices: Array) -> float | None:
        """The vertices' σ along the beam, if that is far more than the finder expects."""
        if len(vertices) < FEWEST_TRACKS:
            return None
        width = np.ptp(np.sort(vertices[:, 2])[[len(vertices) // 8, -1 - len(vertices) // 8]]) / 2.3
        sigma = float(np.sqrt(max(width**2 - 4 * median(vertices[:, 5]), 0)))
        return min(float(f"{sigma:.2g}"), THICKEST_CM) if sigma > 3 * self.settings.target_sigma else None

    def _diagnosis(self, sample: _Sample) -> Iterator[str]:
        count = len(sample.tracks)
        usable = usable_tracks(sample.columns)
        if np.count_nonzero(usable) < (count / 2 if count >= ENOUGH else 1):
            yield (
                f"{np.count_nonzero(~usable):,} of its first {count:,} tracks have a NaN, a qp of 0 or an impossible "
                "covariance. c00 to c44 are the lower triangle of the covariance of x, y, tx, ty and qp, row by row."
            )
            return
        tracks = {name: column[usable][:FITTED_TRACKS] for name, column in sample.columns.items()}
        start = crossing(tracks) if len(tracks["z"]) >= FEWEST_TRACKS else axis_crossing(tracks)
        if len(tracks["z"]) < ENOUGH and not self._is_in_reach(tracks, start[2]):
            start = axis_crossing(tracks)  # A handful of decay products cross where they were made
        if not self._is_in_reach(tracks, start[2]):
            if len(tracks["z"]) >= ENOUGH or not self._is_in_reach(tracks, self.target.z):
                yield (
                    f"a typical track starts {median(tracks['z']) - np.nan_to_num(start[2]):.3g} cm from where the "
                    "tracks meet. x, y and z must be those of its first hit, in cm: if they are in mm or m, convert "
                    "them and their covariances."
                )
            return

        spot = fit_beam_spot(tracks, start, self._field_model) if len(tracks["z"]) >= FEWEST_TRACKS else None
        vertices = None
        if spot is not None:
            spot, vertices = self._vertices_at(spot, sample)
            yield from strength_faults(self._table.name, self._field, spot, vertices is not None, len(tracks["z"]))
            yield from place_faults(self._field, spot, tracks, sample.tracks, sample.events)
        if vertices is not None:
            if not len(sample.given) and (sigma := self._thickness(vertices)):
                self.settings = self.settings.model_copy(update={"target_sigma": sigma})
            estimate = _Estimate(*centre(vertices, self.settings))
        else:
            estimate = self._rough_place(sample, tracks, start, spot)

        if len(sample.given):
            self._move(*centre(sample.given, self.settings))
        else:
            self._move(estimate.place, estimate.tolerance)
            if vertices is None and self._named is None and self.target != self._table.noted:
                self._move(estimate.place, estimate.tolerance / 4)
                note = f"has too few primary tracks to place its target well. It is taken to be at {self.target}"
                warnings.warn(f"{self._table.name} {note}: set the target if you know better", stacklevel=1)
        if (
            len(tracks["z"]) >= ENOUGH
            and (np.abs(estimate.place - self.target.place) > estimate.tolerance + MISPLACED_CM).any()
        ):
            cause = "the setting target" if self._named else "pv_x, pv_y and pv_z"
            yield (
                f"its tracks meet at about {roundest(*estimate, ORIGIN)}, far from {self.target}, where {cause} "
                "would have them. Give that in the tracks' own coordinates, in cm, or leave it out."
            )
        if spot is not None:
            at = impacts(sample.columns, spot.place, self._field_model(spot.place), spot.factor)
            yield from self._vertex_faults(sample, at)

    @staticmethod
    def _is_in_reach(tracks: Columns, z_target: float) -> bool:
        return LEVER_CM[0] < median(tracks["z"]) - z_target < LEVER_CM[1]

    def _rough_place(self, sample: _Sample, tracks: Columns, start: Array, spot: BeamSpot | None) -> _Estimate:
        """Decay products meet a few cm downstream of the target, but their mothers point to it."""
        if spot is None:
            doubt = FEW_TRACKS_CM if self._is_in_reach(tracks, self.target.z) else LEVER_CM[0]
            return _Estimate(start, np.full(3, doubt))
        upstream = Target.at(spot.place.round(1) - (0, 0, DECAY_PRODUCTS_CM))
        events = replace(sample.events, vertex=None)
        mothers = search(sample.tracks, events, self._field.seen_from(upstream), upstream, self.settings).mothers
        if (count := len(mothers["z"])) >= FEWEST_TRACKS and np.isfinite(place := crossing(mothers)).all():
            return _Estimate(place, np.full(3, 0.5 + 2 * DECAY_PRODUCTS_CM / np.sqrt(count)))
        return _Estimate(spot.place, np.full(3, DECAY_PRODUCTS_CM + min(5 * spot.z_error, FEW_TRACKS_CM)))

    def _field_model(self, place: Array) -> FieldModel:
        return fit_field(self._field_to_scale(Target.at(place.round(2))))

    def _field_to_scale(self, target: Target) -> Field:
        """For a field of zero, one of 1 T stands in, so that a factor on it can still be fitted."""
        return Uniform(1.0) if self._field.is_zero else self._field.seen_from(target)

    def _vertices_at(self, spot: BeamSpot, sample: _Sample) -> tuple[BeamSpot, Array | None]:
        """With the primary vertices about that place, if most tracks lie on them."""
        target = Target.at(spot.place.round(2))
        field, events = Scaled(self._field_to_scale(target), spot.factor), replace(sample.events, vertex=None)
        thin, thick = (search(sample.tracks, events, field, target, priors) for priors in (OPEN, THICK))
        # Under so wide a prior decay products form vertices too, but never of most tracks, nor many of them.
        is_thick = thick.on_firm_vertices > max(1.05 * thin.on_firm_vertices, 0.6 * len(sample.tracks))
        found = thick if is_thick and len(thick.firm_vertices) >= FEWEST_TRACKS else thin
        # A few collisions, each at its own place in the beam, can pull the fit to a field that suits them less
        if not self._field.is_zero:
            named = self._field.seen_from(target)
            for as_given in (self._search(sample, fitted=True), search(sample.tracks, events, named, target, OPEN)):
                if as_given.on_firm_vertices > max(found.on_firm_vertices, MEETS * len(sample.tracks)):
                    spot, found = spot._replace(factor=1.0), as_given
        meet = found.on_firm_vertices >= max(FEWEST_TRACKS, MEETS * len(sample.tracks))
        return spot, found.firm_vertices if meet else None

    def _vertex_faults(self, sample: _Sample, at: dict[str, Array]) -> Iterator[str]:
        found, sizes = self._search(sample, fitted=True), np.diff(sample.events.offsets)
        within, across, unrelated = _distances(at, sample.events)
        keys = "time must be in ns" if sample.timed else "event must number the collisions"
        if median(sizes.astype(float)) > (CROWDED_BY_TIME if sample.timed else CROWDED) and found.share_on_vertex < 0.6:
            yield f"a typical event has {median(sizes.astype(float)):,.0f} tracks, of many collisions: {keys}."
        is_scattered = len(across) >= 4 * ENOUGH and median(np.repeat(sizes, sizes).astype(float)) <= VERTEX_TRACKS
        if is_scattered and (median(across) < 0.7 * median(unrelated) or sizes.max() == 1):
            yield f"the tracks of one collision fall into many events, so that few decays can be found: {keys}."

        chi2 = found.chi2_prim[np.repeat((sizes >= 4 * VERTEX_TRACKS) & (sizes <= CROWDED), sizes)]
        if len(chi2) >= 2 * ENOUGH:
            too_large = median(chi2) < POSSIBLE_CHI2[0] and median(within) > UNSMEARED_CM
            if too_large or (median(chi2) > POSSIBLE_CHI2[1] and median(within) < PRIMARIES_APART_CM):
                yield (
                    f"its tracks meet, but their χ² to the vertex is typically {median(chi2):.2g}, where 1.4 is due. "
                    "c00 to c44 must be variances and covariances, in cm and GeV/c, that include the scattering."
                )
        is_meeting = found.on_vertex.sum() >= ENOUGH / 2 and found.share_on_vertex > MEETS and len(found.firm_vertices)
        if is_meeting and len(sample.given):
            yield from _given_vertex_faults(self._search(sample), found)
        if peak := misplaced_peak(found.masses, sigmas=4):
            yield (
                f"its Λ peak lies at {peak:.4f} GeV, not at {CHANNELS['lambda'].mass:.4f}. "
                "The momenta in qp seem to be off by a common factor, as they are if the tracks' fit had a wrong field."
            )

    def repeated_events(self, pairs: Iterable[tuple[KeyedRows, KeyedRows]]) -> Iterator[str]:
        """Two runs of rows with one number are two collisions if each has a vertex or a time of its own."""
        same, different = 0, []
        for pair in pairs:
            samples = [
                _Sample(TableStart(self._table.name, rows, len(rows)), len(rows), self.settings) for rows in pair
            ]
            first, second = (self._search(sample, fitted=True) for sample in samples)
            lag = median(samples[0].columns["time"].astype(float)) - median(samples[1].columns["time"].astype(float))
            # With one charge alone, a field that is a little off moves the vertex in x and z.
            axes = [0, 1] if all(np.ptp(np.sign(sample.columns["qp"])) == 2 for sample in samples) else [1]
            gap, variance = (first.vertices - second.vertices)[0, axes], (first.vertices + second.vertices)[0, 3:][axes]
            are_firm = all(one.share_on_vertex > 0.6 and len(one.firm_vertices) for one in (first, second))
            if abs(lag) > 2 * LONGEST_EVENT_PS or (are_firm and (gap**2 / (variance + SAME_VERTEX_CM**2)).sum() > 30):
                different.append(pair)
            else:
                same += are_firm
        if len(different) > same:
            early, late = different[0]
            yield (
                f"the number {early.keys[0]} stands for two collisions, from rows {early.places[0]:,} and "
                f"{late.places[0]:,} (counted from 0). If files were joined, renumber their events."
            )


def _given_vertex_faults(given: SampleVertices, fitted: SampleVertices) -> Iterator[str]:
    firm = fitted.on_vertex >= 2 * VERTEX_TRACKS
    astray = np.count_nonzero(firm & (given.on_vertex < fitted.on_vertex / 4))
    if given.share_on_vertex < fitted.share_on_vertex / 3 or astray > 2 + 2 * MOST_ASTRAY * firm.sum():
        yield (
            f"{given.share_on_vertex:.0%} of its tracks fit the vertices in pv_x, pv_y and pv_z, and "
            f"{fitted.share_on_vertex:.0%} fit vertices of their own. Give those in cm, and leave unknown ones empty."
        )
    stated, apart = given.vertices[firm, 3], (given.vertices - fitted.vertices)[firm, 0]
    is_coarse = len(stated) >= FEWEST_TRACKS and median(stated) > COARSE_VERTEX_CM**2
    if is_coarse and median(apart**2 / stated) < 0.02 and median(np.abs(apart)) < COARSE_VERTEX_CM / 3:
        yield (
            f"pv_var_x is typically {median(stated):.2g}, but the vertices lie within {median(np.abs(apart)):.1g} cm "
            "of the tracks' own. pv_var_x, pv_var_y and pv_var_z must be variances in cm², not standard deviations."
        )


def _distances(at: dict[str, Array], events: Events) -> tuple[Array, Array, Array]:
    """At the target, between well measured tracks: neighbours in one event, neighbours in two, and any others."""
    size = at["covariance.xx"] + at["covariance.yy"]
    rows = np.flatnonzero(size <= median(size))
    place, event = (at["x"] + 1j * at["y"])[rows], np.searchsorted(events.offsets, rows, "right")
    apart, in_one = np.abs(np.diff(place)), np.diff(event) == 0
    return apart[in_one], apart[~in_one], np.abs(place - np.roll(place, len(place) // 3))
