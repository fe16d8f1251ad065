import random

import msgpack
import numpy as np
import pyarrow as pa
import pytest

from flesim.stream.data.outcome import Tally, TallyLayout
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.delivery import protocol, wire

TRACKS = pa.record_batch({"time": np.arange(40), "x": np.linspace(0, 1, 40, dtype=np.float32)})
LABELS = pa.record_batch(
    {"label": pa.array(["a", "b", None, "a"]).dictionary_encode(), "hits": [[1], [], [2, 3], None]}
)
SLICE = TimeSlice(7, 3, {"tracks": TRACKS}, {"tracks": LABELS}, -5, 2**62, shift=11)


def mutations(original, count):
    dice = random.Random(1)
    for _ in range(count):
        changed = bytearray(original)
        for _ in range(dice.randint(1, 4)):
            changed[dice.randrange(len(changed))] = dice.choice([0, 1, 127, 128, 255, dice.randrange(256)])
        yield bytes(changed[: dice.randrange(len(changed))] if dice.random() < 0.1 else changed)


@pytest.mark.parametrize("offset", range(9))
def test_a_slice_arrives_whole_and_aligned_wherever_its_frames_lie(offset):
    header, frames = wire.encode_slice(SLICE, 2)
    shifted = [memoryview(bytes(offset) + bytes(frame))[offset:] for frame in frames]
    arrived = wire.decode_slice(wire.decode(wire.encode(header)), [*shifted, b"padding"])
    assert arrived == SLICE
    assert all(column.to_numpy().flags.aligned for column in arrived.data["tracks"].columns)


def test_an_aligned_frame_is_not_copied():
    frame = wire.encode_batch(TRACKS, "tracks")
    address = wire.decode_batch(frame, "tracks")["time"].buffers()[1].address
    assert frame.address < address < frame.address + frame.size


def test_a_damaged_table_is_refused_or_safe_to_read():
    refused = 0
    for batch in (TRACKS, LABELS):
        for frame in mutations(bytes(wire.encode_batch(batch, "t")), 4000):
            try:
                decoded = wire.decode_batch(frame, "t")
            except wire.BadFrame:
                refused += 1
            else:
                assert all(len(column) == decoded.num_rows for column in decoded.columns)
                assert decoded.nbytes <= len(frame)
    assert refused > 3000


def test_a_damaged_header_is_refused_or_a_valid_message():
    refused = 0
    for message in (
        wire.encode_slice(SLICE, 2)[0],
        protocol.Dropped(slices={1: 2}),
        protocol.Beat(cpu_s=1.0, busy_s=0.5),
    ):
        for header in mutations(wire.encode(message), 3000):
            try:
                assert isinstance(wire.decode(header), protocol.Message)
            except wire.BadFrame:
                refused += 1
    assert refused > 6000


@pytest.mark.parametrize("change", [lambda frame: frame + bytes(8), lambda frame: frame[:-8], lambda frame: frame * 2])
def test_a_frame_that_would_derail_the_log_is_refused(change):
    with pytest.raises(wire.BadFrame):
        wire.decode_batch(change(bytes(wire.encode_batch(TRACKS, "t"))), "t")


def test_a_table_cannot_name_a_path():
    values = dict.fromkeys(protocol.Result.model_fields, 0) | {"stage_s": {}, "tables": ["../tracks"]}
    with pytest.raises(wire.BadFrame, match="tables"):
        wire.decode(msgpack.packb([protocol.VERSION, "Result", values]))


def test_another_version_is_named():
    with pytest.raises(wire.OtherVersion, match="speaks protocol 99"):
        wire.decode(msgpack.packb([99, "Ask", {}]))


def test_counts_keep_their_shapes_through_one_vector():
    layout = TallyLayout(
        [Tally("plain", ""), Tally("grid", "", {"a": ("x", "y"), "b": ("1", "2", "3")}), Tally("none", "")]
    )
    counts = layout.unpack(layout.pack({"plain": np.int64(4), "grid": np.arange(6).reshape(2, 3)}))
    assert (counts["plain"], counts["grid"][1, 0], counts["none"]) == (4, 3, 0)
    with pytest.raises(ValueError, match="grid"):
        layout.pack({"grid": np.arange(6).reshape(3, 2)})
