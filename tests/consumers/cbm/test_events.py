from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flesim.consumers.cbm.events import build_events, events_of
from flesim.consumers.cbm.settings import FinderSettings
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.tracks import EVENTS, LONGEST_EVENT_PS, OVERLAP_PS, TRACKS
from flesim.stream.errors import BadInput

SETTINGS = FinderSettings()


def slice_of(times, **core):
    columns = {name: np.zeros(len(times), np.float32) for name in TRACKS.names} | {"time": np.array(times, np.int64)}
    return TimeSlice(0, 0, {"tracks": pa.RecordBatch.from_pydict(columns, TRACKS)}, **core)


def test_a_silence_starts_an_event_and_a_cell_boundary_does_not():
    events = build_events(np.array([0, 2_000, 98_000, 101_000, 103_000, 150_000]), SETTINGS)
    assert events.identity.tolist() == [0, 98_000, 150_000]
    assert events.offsets.tolist() == [0, 2, 5, 6]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([300, 1500, 8000]), st.integers(50_000, 900_000))
def test_events_are_short_and_do_not_depend_on_the_slices(seed, mean_gap, length):
    times = np.cumsum(np.random.default_rng(seed).exponential(mean_gap, 3000)).astype(np.int64) - 400_000
    whole = build_events(times, SETTINGS)
    assert (times[whole.offsets[1:] - 1] - whole.identity < LONGEST_EVENT_PS).all()
    pieces = []
    for start in range(times[0], times[-1] + 1, length):
        seen = times[(times >= start - OVERLAP_PS) & (times < start + length + OVERLAP_PS)]
        events = events_of(slice_of(seen, core_start_ps=start, core_stop_ps=start + length), SETTINGS)
        pieces += zip(events.identity, np.diff(events.offsets), strict=True)
    assert pieces == list(zip(whole.identity, np.diff(whole.offsets), strict=True))


@pytest.mark.parametrize("times", [[5, 4], [0, 2**63 - 1], [-(2**63), 0], [0, 10**9, -(2**63) + 5]])
def test_times_out_of_order_or_range_are_refused(times):
    with pytest.raises(BadInput, match="out of order or out of range"):
        events_of(slice_of(times), SETTINGS)


@pytest.mark.parametrize("sizes", [[1, 1], [4, -1], [2, 2]])
def test_ready_built_events_must_own_exactly_the_tracks(sizes):
    plain = slice_of([0, 0, 0])
    columns = {name: [0.0, 0.0] for name in EVENTS.names} | {"event": [7, 8], "tracks": sizes}
    with pytest.raises(BadInput, match="events own"):
        events_of(replace(plain, data={**plain.data, "events": pa.RecordBatch.from_pydict(columns, EVENTS)}), SETTINGS)


def test_a_slice_with_other_columns_is_refused():
    plain = slice_of([0])
    with pytest.raises(BadInput, match="has no `tracks`"):
        events_of(replace(plain, data={"tracks": plain.data["tracks"].drop_columns(["qp"])}), SETTINGS)
