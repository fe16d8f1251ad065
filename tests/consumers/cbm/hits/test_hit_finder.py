import math

import numpy as np
import pytest

from flesim.consumers.cbm.chain import run_stages
from flesim.consumers.cbm.events import HitEventBuilder
from flesim.consumers.cbm.hits.clusters import CROWDED, ENDLESS, NO_SENSOR, REPEATED, USED
from flesim.consumers.cbm.hits.finder import EDGE_CM, HitFinder
from flesim.consumers.cbm.settings import HitFinderSettings, TrackerSettings
from flesim.consumers.cbm.stage import StageTimes
from flesim.consumers.cbm.truth.hit_labels import crossings_in_hits
from flesim.stream.data.columns import columns_of
from flesim.stream.data.digis import DIGI_OVERLAP_PS, HIT_REACH_PS, TICK_PS, TICK_SHIFT, packed, slice_data
from flesim.stream.data.field import Uniform
from flesim.stream.data.geometry import CBM_TRACKER, Target
from flesim.stream.data.hits import HITS
from flesim.stream.data.sensors import ACTIVE_WIDTH_CM, PITCH_CM, STEREO_SLOPE, STRIPS, round_the_back, sensors_of
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.errors import BadInput

SENSORS = sensors_of(CBM_TRACKER)
LONG = int(SENSORS.active_length.argmax())
DIGI_VARIANCE = 25 + 3.125**2 / 12


def finder(tesla=0.0, **settings):
    return HitFinder(HitFinderSettings(**settings), Uniform(tesla))


def words(rows):
    """Of rows of tick, module, channel and charge."""
    return np.sort(packed(*np.array(rows, np.uint64).reshape(-1, 4).T))


def busy(seed, count, ticks, strips=24):
    """Few strips of two sensors, about both ends of each side, so that clusters touch, wrap round and repeat."""
    random = np.random.default_rng(seed)
    channel = random.integers(-strips, strips, count) % STRIPS + STRIPS * random.integers(0, 2, count)
    columns = random.integers(0, ticks, count), random.choice([3, LONG], count), channel, random.integers(0, 32, count)
    return words(np.array(columns).T)


def plain_offset(q, strips, spread):
    """Charges are in units of 22,000 e, and a strip without a digi has the least."""
    total = sum(q) + (strips - len(q)) * charge_of(0) / 22_000
    if strips > 2:
        inner = (total - q[0] - q[-1]) / (strips - 2)
        inner -= 0.73 * max(inner - 1 / 3, 0)
        return 0.47 * (min(q[-1], inner) - min(q[0], inner)) / inner
    asymmetry = max(1 - 2 * min(q) / (total - 0.73 * max(total - 1.09, 0)), 0)
    return np.sign(q[-1] - q[0]) * asymmetry * (0.24 + 0.333 * min(spread, 1.18))


def charge_of(count):
    return 4000 + (count + 0.5) * 75_000 / 32


def plain_split(run, q):
    for end in range(2, len(run) if sum(q) > 33_000 else 0):
        peak = int(np.argmax(q[:end]))
        dip = peak + int(np.argmin(q[peak:end]))
        if q[dip] < min(q[peak], q[end]) / 2:
            cut = dip + (q[dip - 1] >= q[dip + 1])
            return plain_split(run[:cut], q[:cut]) + plain_split(run[cut:], q[cut:])
    return [run]


def plain_clusters(digis):
    """Each as its rows in order of strip, with its module, side, time in ticks, position and charge."""
    rows = [(word >> 33, word >> 16 & 0x1FFFF, word >> 5 & 2047, charge_of(word & 31)) for word in digis.tolist()]
    kept, fired = {}, {}
    for row, (tick, module, channel, _) in enumerate(rows):
        if tick - fired.get((module, channel), -99) > 16:
            kept.setdefault((module, channel), []).append(row)
        fired[module, channel] = tick

    def near(row, step):
        tick, module, channel, _ = rows[row]
        other = STRIPS + (channel + step) % STRIPS if channel >= STRIPS else channel + step
        others = kept.get((module, other), []) if (other >= STRIPS) == (channel >= STRIPS) else []
        return next((one for one in others if abs(rows[one][0] - tick) * 3.125 <= 25), None)

    def neighbour(row, step):
        if near(row, step) is not None:
            return near(row, step)
        if (other := near(row, 2 * step)) is None or near(other, -step) is not None:
            return None
        lone = [rows[one][3] for one, away in ((row, -step), (other, step)) if near(one, away) is None]
        return other if max(rows[row][3], rows[other][3]) < 8000 or min(lone, default=14_000) < 14_000 else None

    for head in (row for own in kept.values() for row in own if neighbour(row, -1) is None):
        whole = [head]
        while (following := neighbour(whole[-1], 1)) is not None:
            whole.append(following)
        if np.ptp([rows[row][0] for row in whole]) > 32:
            continue
        for run in plain_split(whole, [rows[row][3] for row in whole]):
            ticks, (module, *_), channels, q = zip(*(rows[row] for row in run), strict=True)
            side, strips = channels[0] // STRIPS, (channels[-1] - channels[0]) % STRIPS + 1
            middle = channels[0] % STRIPS + strips / 2
            across = SENSORS.x[module] + side * STEREO_SLOPE * SENSORS.y[module] + (middle - STRIPS / 2) * PITCH_CM
            offset = plain_offset(np.divide(q, 22_000), strips, abs(across) / SENSORS.z[module] * 320 / 58)
            time = math.floor(5 * np.mean(ticks) + 0.5) / 5
            yield tuple(run), module, side, time, (middle + offset) * PITCH_CM, sum(q)


def test_hits_are_those_of_a_plain_search():
    digis = busy(1, 2500, 500)
    clusters, expected = list(plain_clusters(digis)), {}
    for front, module, _, time, position, charge in (one for one in clusters if one[2] == 0):
        for back, _, _, other_time, other, other_charge in (one for one in clusters if one[1:3] == (module, 1)):
            y, strips = round_the_back(other - position) / STEREO_SLOPE, len(front) + len(back)
            in_time = abs(time - other_time) * 3.125 <= 4 * math.sqrt(DIGI_VARIANCE * (1 / len(front) + 1 / len(back)))
            if in_time and abs(y) <= SENSORS.active_length[module] / 2 + EDGE_CM:
                place = SENSORS.x[module] + position - ACTIVE_WIDTH_CM / 2, SENSORS.y[module] + y, SENSORS.z[module]
                mean = (len(front) * time + len(back) * other_time) / strips * TICK_PS
                expected[front, back] = (*place, DIGI_VARIANCE / strips, charge, other_charge, mean)
    assert len(expected) > 3000 and {len(front) for front, _ in expected} >= {1, 2, 3, 4}

    found = finder().find(digis, 0)
    hits, own = columns_of(found.hits), columns_of(found.clusters)
    members = [
        tuple(found.members[first : first + size]) for first, size in zip(own["first"], own["strips"], strict=True)
    ]
    pairs = [(members[front], members[back]) for front, back in zip(hits["front"], hits["back"], strict=True)]
    assert sorted(pairs) == sorted(expected) and (np.diff(hits["time"]) >= 0).all()
    due = np.array([expected[pair] for pair in pairs]).T
    np.testing.assert_allclose([hits[name] for name in ("x", "y", "z", "var_time")], due[:4], atol=2e-5)
    np.testing.assert_allclose([own["charge"][hits[side]] for side in ("front", "back")], due[4:6], rtol=1e-6)
    np.testing.assert_allclose(hits["time"], due[6], atol=313)
    assert set(np.flatnonzero(found.fates == USED)) == {row for cluster in clusters for row in cluster[0]}


@pytest.mark.parametrize(
    ("counts", "clusters"),
    [
        ([1, 0, None, 1, 0], [4]),  # a steep track, with one strip under the threshold
        ([3, None, 9], [2]),  # a dead strip, and beyond it the rest of the charge
        ([9, None, 9], [1, 1]),
        ([0, None, None, 0], [1, 1]),
        ([9, 1, 7], [2, 1]),  # two particles, joined by cross-talk
        ([2, 7, 0, 0, 9], [3, 2]),
        ([9, 6, 9], [3]),
    ],
)
def test_faint_gaps_are_bridged_and_deep_dips_are_split(counts, clusters):
    front = [(0, LONG, 500 + strip, count) for strip, count in enumerate(counts) if count is not None]
    found = finder().find(words([*front, (0, LONG, STRIPS + 500, 9)]), 0)
    assert found.clusters["strips"].take(found.hits["front"]).to_pylist() == clusters


def test_a_crossing_is_found_if_it_has_a_digi_in_both_clusters_of_a_hit():
    channels = [500, 501, 502, 503, STRIPS + 500, STRIPS + 501, STRIPS + 502]
    found = finder().find(words([(0, LONG, channel, 9) for channel in channels]), 0)
    assert crossings_in_hits(found, np.array([7, 8, 9, -1, 9, -1, 7])).tolist() == [0, 2]


def test_the_lorentz_shift_is_undone_and_the_target_moves_the_hits():
    digis = words([(8, LONG, 511, 9), (8, LONG, 512, 9), (8, LONG, STRIPS + 511, 9), (8, LONG, STRIPS + 512, 9)])
    (hit,) = HitFinder(HitFinderSettings(), Uniform(-1.0), Target(x=1, z=-44)).find(digis, 1000).hits.to_pylist()
    assert hit["x"] - SENSORS.x[LONG] == pytest.approx(1 + 16e-4, abs=1e-5)
    assert hit["y"] - SENSORS.y[LONG] == pytest.approx((5e-4 - 16e-4) / STEREO_SLOPE, abs=1e-5)
    assert (hit["time"], hit["station"], hit["z"]) == (
        26_000,
        SENSORS.station[LONG],
        pytest.approx(SENSORS.z[LONG] - 44),
    )
    assert hit["cov_xy"] == pytest.approx(-hit["var_x"] / STEREO_SLOPE)


def between(hits, start, stop):
    """With the clusters numbered anew, by their first hits there."""
    columns = columns_of(hits)
    own = {name: values[(columns["time"] >= start) & (columns["time"] < stop)] for name, values in columns.items()}
    for side in ("front", "back"):
        _, first, which = np.unique(own[side], return_index=True, return_inverse=True)
        own[side] = first[which]
    return {name: values.tobytes() for name, values in own.items()}


def cut(digis, start_ps, stop_ps):
    time = (digis >> np.uint64(TICK_SHIFT)).astype(np.int64) * TICK_PS
    own = (time >= start_ps) & (time < stop_ps)
    return digis[own] - (digis[own][0] >> np.uint64(TICK_SHIFT) << np.uint64(TICK_SHIFT)), int(time[own][0])


@pytest.mark.parametrize("settings", [{}, {"time_ns": 10}, {"max_clusters": 12}])
def test_hits_have_the_same_bits_however_the_stream_is_cut(settings):
    digis, one = busy(2, 12_000, 2500), finder(-1, **settings)
    whole = one.find(digis, 0).hits
    for start in range(0, 7_000_000, 333_333):
        part = one.find(*cut(digis, start - HIT_REACH_PS, start + 333_333 + HIT_REACH_PS)).hits
        own = between(part, start, start + 333_333)
        assert own["x"] and own == between(whole, start, start + 333_333)


def test_the_order_within_a_tick_and_a_long_silence_change_nothing():
    digis = busy(3, 3000, 600)
    digis = digis[np.unique(digis >> np.uint64(5), return_index=True)[1]]
    shuffled = np.random.default_rng(3).permutation(digis)
    shuffled = shuffled[np.argsort(shuffled >> np.uint64(TICK_SHIFT), kind="stable")]
    whole, late = finder().find(digis, 0).hits, 2**31 - 600
    assert finder().find(shuffled, 0).hits.equals(whole)
    both = finder().find(np.concatenate([digis, digis + np.uint64(late << TICK_SHIFT)]), -late * TICK_PS).hits
    assert between(both, 0, 10**9) == between(whole, 0, 10**9) and len(both) == 2 * len(whole)


def test_as_a_stage_it_gives_the_core_s_events_their_hits():
    digis, stages = busy(4, 6000, 2500), [finder(), HitEventBuilder(TrackerSettings())]
    start, stop, times = 3_010_000, 4_020_000, StageTimes()
    events = []
    for own in ((digis, 0), cut(digis, start - DIGI_OVERLAP_PS, stop + DIGI_OVERLAP_PS)):
        hits, built = run_stages(stages, TimeSlice(0, 0, slice_data(*own), {}, start, stop), times)
        assert hits.schema == HITS and len(built) > 5
        events.append((built.identity.tolist(), between(hits[built.offsets[0] : built.offsets[-1]], 0, 10**9)))
    assert events[0] == events[1] and set(times) == {"hit_finding", "hit_events"}
    with pytest.raises(BadInput, match="not in order of time"):
        stages[0].find(digis[::-1], 0)
    with pytest.raises(BadInput, match="no `digi_clock`"):
        stages[0].run(TimeSlice(0, 0, {"digis": slice_data(digis, 0)["digis"]}), times)


@pytest.mark.parametrize(("fronts", "backs"), [(100, 100), (101, 3), (3, 101), (512, 512)])
def test_a_crowded_sensor_makes_no_hits_just_then_and_is_marked(fronts, backs):
    crowd = [(0, LONG, 2 * n, 5) for n in range(fronts)] + [(0, LONG, STRIPS + 2 * n, 5) for n in range(backs)]
    others = [(tick, module, channel, 5) for tick, module in ((0, 3), (40, LONG)) for channel in (7, STRIPS + 7)]
    found, is_over = finder().find(words(crowd + others), 0), max(fronts, backs) > 100
    assert np.count_nonzero(found.fates == CROWDED) == fronts * is_over
    assert len(found.hits) == 2 if is_over else len(found.hits) > 5000


def test_digis_that_make_no_cluster_are_marked():
    ring = [(0, 1, STRIPS + strip, 5) for strip in range(STRIPS)]
    slow = [(100 + 6 * strip, 2, strip, 5) for strip in range(7)]
    found = finder().find(words([*ring, *slow, (200, 2, 9, 1), (212, 2, 9, 1), (300, len(SENSORS.z), 0, 0)]), 0)
    assert found.fates.tolist() == [ENDLESS] * (STRIPS + 7) + [USED, REPEATED, NO_SENSOR]
    assert len(found.hits) == len(finder().find(words([]), 0).hits) == 0


@pytest.mark.parametrize("mask", [2**64 - 1, 0xFF << 33 | 0x3FFFFFF, 0x3F << 33 | 0x3FFFF, 0xFFF << 33 | 0xFFFF, 0])
def test_random_bits_give_sound_hits(mask):
    digis = np.sort(np.random.default_rng(5).integers(0, 2**64, 60_000, np.uint64) & np.uint64(mask))
    found = finder(-1).find(digis, -5)
    hits, clusters = columns_of(found.hits), columns_of(found.clusters)
    assert all(np.isfinite(values).all() for values in hits.values()) and (np.diff(hits["time"]) >= 0).all()
    assert (hits["var_x"] * hits["var_y"] > hits["cov_xy"] ** 2).all() and len(found.hits) <= 50 * len(digis)
    assert (clusters["module"][hits["front"]] == clusters["module"][hits["back"]]).all()
    assert sorted(found.members) == np.flatnonzero(np.isin(found.fates, (USED, CROWDED))).tolist()
