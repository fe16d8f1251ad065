"""The hit finder: from a slice of digis to a slice of hits. It gives the kernels their memory and runs them."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from flesim.consumers.cbm.events import checked_batch
from flesim.consumers.cbm.hits.clusters import (
    RECORD,
    STEPS_PER_TICK,
    TOP_COUNT,
    ClusterTable,
    Links,
    Readout,
    SortedDigis,
    find_clusters,
    sort_by_side,
)
from flesim.consumers.cbm.hits.pairs import (
    DIGIT_BITS,
    NO_ROOM,
    PAIR_BITS,
    STEP_PS,
    HitOutput,
    Pairing,
    SensorPlaces,
    SensorScratch,
    pair_clusters,
    sort_by_digit,
    write_hits,
)
from flesim.consumers.cbm.settings import HitFinderSettings
from flesim.consumers.cbm.stage import StageTimes
from flesim.stream.data.columns import Array, columns_of
from flesim.stream.data.digis import DIGI_CLOCK, DIGIS, TICK_PS, TICK_SHIFT
from flesim.stream.data.field import Field
from flesim.stream.data.geometry import ORIGIN, Target
from flesim.stream.data.hits import HITS
from flesim.stream.data.sensors import (
    ACTIVE_WIDTH_CM,
    LORENTZ_CM_PER_TESLA,
    PITCH_CM,
    SENSOR_THICKNESS_CM,
    STEREO_SLOPE,
    STRIPS,
    sensors_of,
)
from flesim.stream.data.timeslice import EARLIEST_PS, LATEST_PS, TimeSlice
from flesim.stream.errors import BadInput
from flesim.stream.kernels.device import Workspace, open_device
from flesim.stream.kernels.lanes import F

CLUSTER_SIGMAS, HIT_SIGMAS = 3.6, 4
"""Of the difference of two times: for neighbouring strips, and for a front and a back cluster."""
WIDEST_WINDOW_TICKS = 12
"""For neighbouring strips. With more, a hit could depend on digis beyond HIT_REACH_PS."""
EDGE_CM = 0.02
"""A hit may lie this far beyond a sensor's end: twice its error in y."""
MOST_DIGIS = 1 << 28
"""In a slice, so that 32 bits count them."""

HIT_CLUSTERS = pa.schema([*((name, pa.int32()) for name in ("module", "first", "strips")), ("charge", pa.float32())])
"""A slice's `clusters`. A hit's `front` and `back` are rows of it. The charge is in electrons."""


class DigiHits(NamedTuple):
    hits: pa.RecordBatch
    clusters: pa.RecordBatch
    """Those that made hits."""
    members: Array
    """Rows of the digis. A cluster has `strips` of them from `first`, in order of strip."""
    fates: Array
    """By digi: USED, or why it was left out."""


class HitFinder:
    """Holds scratch memory, so each thread needs its own. A hit depends on the digis within HIT_REACH_PS alone."""

    takes, laps = TimeSlice, ("hit_finding",)

    def __init__(self, settings: HitFinderSettings, field: Field, target: Target = ORIGIN) -> None:
        """`field` counts from the target. The hits are in the user's coordinates."""
        self._device = open_device("cpu")
        self._space, self._sensors = Workspace(self._device), _sensor_places(settings, field, target)
        step, tick_ns = settings.range_e / (TOP_COUNT + 1), TICK_PS / 1000
        window = min(max(int(CLUSTER_SIGMAS * math.sqrt(2) * settings.time_ns / tick_ns), 1), WIDEST_WINDOW_TICKS)
        self._readout = Readout(window, F(settings.threshold_e / step + 0.5), F(step), _slants(settings, field))
        self._digi_variance = F(settings.time_ns**2 + tick_ns**2 / 12)
        limit = HIT_SIGMAS**2 * float(self._digi_variance) / (STEP_PS / 1000) ** 2
        self._pairing = Pairing(int(math.sqrt(2 * limit)), F(limit), settings.max_clusters)

    def warm_up(self) -> None:
        self.find(np.zeros(0, np.uint64), 0)

    def run(self, time_slice: TimeSlice, times: StageTimes) -> TimeSlice:
        """Besides `hits`, the slice gets the rest of DigiHits: `clusters`, `cluster_digis` and `digi_fates`."""
        if "hits" in time_slice.data:
            return time_slice
        digis = columns_of(checked_batch(time_slice, "digis", DIGIS))["digi"]
        clock = columns_of(checked_batch(time_slice, "digi_clock", DIGI_CLOCK))["start_ps"]
        if len(clock) != 1 or not EARLIEST_PS < clock[0] < LATEST_PS:
            raise BadInput(f"slice {time_slice.number} needs one start time for its digis, within range")
        found = self.find(digis, int(clock[0]))
        data = {
            "hits": found.hits,
            "clusters": found.clusters,
            "cluster_digis": pa.record_batch({"row": found.members}),
            "digi_fates": pa.record_batch({"fate": found.fates}),
        }
        times.lap("hit_finding")
        return replace(time_slice, data={**time_slice.data, **data})

    def find(self, digis: Array, start_ps: int) -> DigiHits:
        """Of packed digis in order of time, whose ticks count from `start_ps`."""
        if len(digis) > MOST_DIGIS:
            raise BadInput(f"a slice has {len(digis):,} digis, and may have {MOST_DIGIS:,}")
        digis, fates = self._device.constant(np.ascontiguousarray(digis, np.uint64)), np.zeros(len(digis), np.uint8)
        clusters = self._clusters(digis, fates)
        pairs, keys = self._pairs(clusters, fates)
        first, last = (STEPS_PER_TICK * (int(digis[end]) >> TICK_SHIFT) if len(digis) else 0 for end in (0, -1))
        keys, count, most = self._in_order(keys, first, last), len(keys), min(clusters.starts[-1], 2 * len(keys))
        out = HitOutput(
            _fresh(np.int64, count),
            _fresh(np.int32, 3, count),
            _fresh(F, 7, count),
            _fresh(np.int32, 3, most),
            _fresh(F, most),
        )
        used = write_hits(keys, pairs, clusters, self._sensors, start_ps, self._digi_variance, out)
        return DigiHits(
            pa.record_batch([out.time, out.whole[0], *out.reals, *out.whole[1:]], schema=HITS),
            pa.record_batch([*out.cluster_whole[:, :used], out.cluster_charge[:used]], schema=HIT_CLUSTERS),
            clusters.members,
            fates,
        )

    def _clusters(self, digis: Array, fates: Array) -> ClusterTable:
        space, count, sides = self._space, len(digis), 2 * len(self._sensors.z)
        by_side = SortedDigis(
            np.empty(sides + 3, np.int32),
            space.column("words", count, np.uint64),
            space.column("rows", count, np.int32),
        )
        if not sort_by_side(digis, by_side, fates):
            raise BadInput("the digis of a slice are not in order of time")
        links = Links(
            np.zeros((3, 2 * STRIPS), np.int64),
            space.column("right", count + 1, np.int32),
            space.column("heads", count + 1, np.int32),
            space.table("gaps", 2, 2 * count, np.int32),
            space.table("runs", 4, count, np.int32),
        )
        clusters = ClusterTable(
            np.empty(sides + 1, np.int64),
            space.column("keys", count, np.int64),
            space.column("order", count, np.int32),
            records := self._records("clusters", count + 1, RECORD, F),
            records.view(np.int32),
            records.reshape(-1),
            _fresh(np.int32, count),
        )
        return clusters._replace(
            members=clusters.members[: find_clusters(by_side, self._readout, links, clusters, fates)]
        )

    def _pairs(self, clusters: ClusterTable, fates: Array) -> tuple[Array, Array]:
        room = len(fates)
        while room <= 1 << PAIR_BITS:
            pairs, keys = self._records("pairs", room, 2, np.int32), self._space.column("hits", room, np.int64)[:room]
            whole, reals = self._space.table("whole", 3, room, np.int32), self._space.table("reals", 2, room)
            own = SensorScratch(whole[0], reals[0], reals[1], whole[1], whole[2])
            if (count := pair_clusters(clusters, self._sensors, self._pairing, own, pairs, keys, fates)) != NO_ROOM:
                return pairs, keys[:count]
            room *= 2
        raise BadInput(f"a slice's {len(fates):,} digis make over {room // 2:,} hits")

    def _in_order(self, keys: Array, first: int, last: int) -> Array:
        """Their times lie from `first` to `last`. Hits of one time stay in order of module and cluster."""
        spare = self._space.column("spare", len(keys), np.int64)[: len(keys)]
        for shift in range(0, max((last - first).bit_length(), 1), DIGIT_BITS):
            counts = np.zeros(min((last - first >> shift) + 1, 1 << DIGIT_BITS) + 1, np.int32)
            sort_by_digit(keys, first, shift, counts, spare)
            keys, spare = spare, keys
        return keys

    def _records(self, name: str, rows: int, columns: int, dtype: Any) -> Array:
        return self._space.column(name, rows * columns, dtype)[: rows * columns].reshape(rows, columns)


def _fresh(dtype: Any, *shape: int) -> Array:
    """For results. Arrow's pool keeps its pages, where NumPy would fault them in anew."""
    memory = pa.allocate_buffer(int(math.prod(shape)) * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype).reshape(shape)


def _slants(settings: HitFinderSettings, field: Field) -> Array:
    """For `Readout`. The Lorentz shift is none at a side's own face, and twice its mean at the other."""
    sensors = sensors_of(settings.geometry)
    x, y, z = (place.astype(np.float64)[:, None] for place in (sensors.x, sensors.y, sensors.z))
    lorentz = 2 * np.multiply(LORENTZ_CM_PER_TESLA, (-1, 1)) * field.at(x[:, 0], y[:, 0], z[:, 0])[1][:, None]
    slope = (x - ACTIVE_WIDTH_CM / 2 + y * (0, STEREO_SLOPE)) / z
    per_strip = np.repeat(SENSOR_THICKNESS_CM / z, 2)
    return np.array([((slope * SENSOR_THICKNESS_CM + lorentz) / PITCH_CM).ravel(), per_strip], F)


def _sensor_places(settings: HitFinderSettings, field: Field, target: Target) -> SensorPlaces:
    sensors = sensors_of(settings.geometry)
    x, y, z = (place.astype(np.float64) for place in (sensors.x, sensors.y, sensors.z))
    front_shift, back_shift = (shift * field.at(x, y, z)[1] for shift in LORENTZ_CM_PER_TESLA)
    reals = (
        x + target.x - ACTIVE_WIDTH_CM / 2 - front_shift,
        y + target.y,
        z + target.z,
        back_shift - front_shift,
        (sensors.active_length / 2 + EDGE_CM) * STEREO_SLOPE,
    )
    return SensorPlaces(sensors.station, *(column.astype(F) for column in reals))
