"""Messages as bytes: a versioned msgpack header, then frames that are each a whole Arrow IPC stream."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgpack
import pyarrow as pa

from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.delivery.protocol import VERSION, Message, Slice
from flesim.stream.errors import BadInput

Frame = Any
"""Anything with the buffer protocol."""

KINDS = {kind.__name__: kind for kind in Message.__subclasses__()}
ALIGNMENT = 8
ARROW_ERRORS = (pa.ArrowException, OSError, MemoryError, StopIteration, UnicodeDecodeError)


class BadFrame(BadInput):
    pass


class OtherVersion(BadFrame):
    pass


class Parcel(NamedTuple):
    message: Message
    frames: Sequence[Frame] = ()

    @property
    def size(self) -> int:
        return sum(len(frame) for frame in self.frames)


def header_of(parcel: Parcel) -> Slice:
    assert isinstance(parcel.message, Slice)
    return parcel.message


def tables_of(parcel: Parcel) -> Sequence[Frame]:
    """A slice's frames without its padding."""
    header = header_of(parcel)
    return parcel.frames[: len(header.data) + len(header.truth)]


def encode(message: Message) -> bytes:
    header: bytes = msgpack.packb([VERSION, type(message).__name__, message.__dict__])
    return header


def decode(header: Frame) -> Message:
    try:
        version, kind, values = msgpack.unpackb(header, strict_map_key=False)
        if version == VERSION:
            return KINDS[kind].model_validate(values)
    except (ValueError, TypeError, KeyError, msgpack.UnpackException) as error:
        raise BadFrame(f"a header cannot be read: {str(error)[:200]}") from None
    raise OtherVersion(f"the other side speaks protocol {str(version)[:20]}, and this flesim speaks {VERSION}")


def encode_batch(batch: pa.RecordBatch, name: str) -> pa.Buffer:
    """The name travels with the batch, so that the selector can append the frame to its log as it is."""

    def write(sink: pa.NativeFile) -> None:
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch, custom_metadata={"table": name})

    # Measuring first saves the copies of a buffer that grows
    measure = pa.MockOutputStream()
    write(measure)
    frame = pa.allocate_buffer(measure.size())
    write(pa.FixedSizeBufferWriter(frame))
    return frame


def read_batch(source: pa.NativeFile) -> tuple[str, pa.RecordBatch]:
    """The next stream in `source`, which must hold one batch."""
    try:
        reader = pa.ipc.open_stream(source)
        batch, notes = reader.read_next_batch_with_custom_metadata()
        batch.validate(full=True)
        if len(set(batch.schema.names)) < batch.num_columns:
            raise BadFrame("a table has two columns of one name")
        if next(iter(reader), None) is None and notes is not None and b"table" in notes:
            return notes[b"table"].decode(), batch
    except ARROW_ERRORS as error:
        raise BadFrame(f"a table cannot be read: {str(error)[:200]}") from None
    raise BadFrame("a frame does not hold one named table")


def decode_batch(frame: Frame, name: str) -> pa.RecordBatch:
    """Shares the frame's memory, unless ZeroMQ left it at an odd address."""
    buffer = pa.py_buffer(frame)
    if buffer.address % ALIGNMENT:
        buffer = pa.allocate_buffer(len(frame))
        pa.FixedSizeBufferWriter(buffer).write(frame)
    source = pa.BufferReader(buffer)
    found, batch = read_batch(source)
    if found != name or source.tell() != buffer.size or buffer[-8:].to_pybytes() != b"\xff" * 4 + bytes(4):
        raise BadFrame(f"the frame of the table {name} holds something else")
    return batch


def encode_slice(time_slice: TimeSlice, number: int) -> tuple[Slice, list[Frame]]:
    header = Slice(
        number=number,
        stream_number=int(time_slice.number),
        collisions=int(time_slice.collisions),
        core_start_ps=int(time_slice.core_start_ps),
        core_stop_ps=int(time_slice.core_stop_ps),
        shift=int(time_slice.shift),
        data=list(time_slice.data),
        truth=list(time_slice.truth),
    )
    return header, [encode_batch(batch, name) for name, batch in (*time_slice.data.items(), *time_slice.truth.items())]


def decode_slice(header: Slice, frames: Sequence[Frame]) -> TimeSlice:
    if len(frames) < len(header.data) + len(header.truth):
        raise BadFrame(f"slice {header.stream_number} has fewer frames than tables")
    remaining = iter(frames)
    data = {name: decode_batch(next(remaining), name) for name in header.data}
    truth = {name: decode_batch(next(remaining), name) for name in header.truth}
    return TimeSlice(
        header.stream_number, header.collisions, data, truth, header.core_start_ps, header.core_stop_ps, header.shift
    )
