"""From a slice's frames to the reply's frames. Whatever goes wrong with a slice becomes a Failed."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from multiprocessing.connection import Connection

import pyarrow as pa

from flesim.consumers.store.joining import with_epoch
from flesim.stream.data.outcome import Outcome, Processor, Tally, TallyLayout
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.delivery import protocol, wire
from flesim.stream.delivery.process import STOP_SIGNALS, Background
from flesim.stream.delivery.wire import Parcel, header_of
from flesim.stream.errors import FlesimError

OTHER = "other"
"""The stage of the CPU time that a processor spends between the stages that it names."""
TRACKING = "tracking"
"""The stage of a real tracker, or of the extra CPU time per track that imitates one."""
TRANSPORT = "transport"
"""The stage of all CPU time that a worker spends outside its processor: receiving, decoding and replying."""


class SliceExecutor:
    def __init__(self, processor: Processor, tallies: Sequence[Tally], cpu_per_track_s: float, max_frame: float):
        processor.warm_up()
        self.stages = tuple(dict.fromkeys((*processor.stages, OTHER, TRACKING, TRANSPORT)))
        self._processor, self._layout = processor, TallyLayout(tallies)
        self._cpu_per_track_s, self._max_frame = cpu_per_track_s, max_frame
        self._many = getattr(processor, "process_many", None)
        self._accounted_s: float | None = None

    def replies(self, parcels: Sequence[Parcel], epoch: int = 0) -> list[Parcel]:
        try:
            return self._process(parcels, epoch)
        except Exception as error:
            self._accounted_s = None
            if len(parcels) > 1:
                return [reply for parcel in parcels for reply in self.replies([parcel], epoch)]
            return [failure(parcels[0], str(error) if isinstance(error, FlesimError) else traceback.format_exc())]

    def restart_clock(self) -> None:
        """The CPU time since its last slice was spent on something else than transport."""
        self._accounted_s = None

    def _process(self, parcels: Sequence[Parcel], epoch: int) -> list[Parcel]:
        slices = [wire.decode_slice(header_of(parcel), parcel.frames) for parcel in parcels]
        # By this thread's clock: ZeroMQ's is receiving the next slices meanwhile, and that is transport
        began_s = time.thread_time()
        tracking_s = [self._imitate_tracking(time_slice) for time_slice in slices]
        outcomes = self._many(slices) if self._many and len(slices) > 1 else list(map(self._processor.process, slices))
        working_s, now_s = time.thread_time() - began_s, time.process_time()
        transport_s = 0.0 if self._accounted_s is None else now_s - self._accounted_s - working_s
        self._accounted_s = now_s
        unnamed_s = working_s - sum(tracking_s) - sum(sum(outcome.stage_s.values()) for outcome in outcomes)
        shared = {OTHER: unnamed_s / len(slices), TRANSPORT: transport_s / len(slices)}
        return [
            self._result(parcel, epoch, outcome, {TRACKING: seconds + outcome.stage_s.get(TRACKING, 0.0), **shared})
            for parcel, outcome, seconds in zip(parcels, outcomes, tracking_s, strict=True)
        ]

    def _imitate_tracking(self, time_slice: TimeSlice) -> float:
        seconds = self._cpu_per_track_s * _own_tracks(time_slice) if self._cpu_per_track_s else 0.0
        until = time.thread_time() + seconds
        while time.thread_time() < until:
            pass
        return seconds

    def _result(self, parcel: Parcel, epoch: int, outcome: Outcome, stage_s: dict[str, float]) -> Parcel:
        header = header_of(parcel)
        tables = [wire.encode_batch(with_epoch(batch, epoch), name) for name, batch in outcome.tables.items()]
        if any(table.size > self._max_frame for table in tables):
            raise FlesimError("a table to store is larger than delivery.max_frame")
        result = protocol.Result(
            number=header.number,
            epoch=epoch,
            collisions=header.collisions,
            events_built=int(outcome.events_built),
            events_kept=int(outcome.events_kept),
            bytes_offered=int(outcome.bytes_offered),
            bytes_kept=int(outcome.bytes_kept),
            bytes_wire=parcel.size,
            digest=int(outcome.digest),
            stage_s={stage: max(float(seconds), 0.0) for stage, seconds in {**outcome.stage_s, **stage_s}.items()},
            tables=list(outcome.tables),
        )
        return Parcel(result, [self._layout.pack(outcome.counts).astype("<i8", copy=False).tobytes(), *tables])


MOST_KEPT = 4
"""Executors. Slices of two or three epochs are about at once, and a change that is undone finds its executor there."""


class Executors:
    """One for each revision of the settings. A thread builds them, so that slices flow meanwhile."""

    def __init__(self, make: Callable[[str], SliceExecutor]) -> None:
        self.builder, self._make = Background("builder"), make
        self._built: dict[str, Future[SliceExecutor]] = {"": Future()}
        self._built[""].set_result(make(""))

    def of(self, revision: str) -> Future[SliceExecutor]:
        known = self._built.pop(revision, None)
        if known is None or (known.done() and known.exception()):
            known = self.builder.submit(lambda: self._make(revision))
        self._built[revision] = known
        if len(self._built) > MOST_KEPT:
            del self._built[next(iter(self._built))]
        return known


def _own_tracks(time_slice: TimeSlice) -> int:
    """The rows of its longest table, less those in the overlaps, which a short slice has as many of as in its core."""
    tracks = max(time_slice.data.values(), key=len, default=None)
    if tracks is None or "time" not in tracks.schema.names or tracks["time"].type != pa.int64():
        return 0 if tracks is None else len(tracks)
    times = tracks["time"].to_numpy(zero_copy_only=False)
    return int(((times >= time_slice.core_start_ps) & (times < time_slice.core_stop_ps)).sum())


def failure(parcel: Parcel, reason: str) -> Parcel:
    header = header_of(parcel)
    return Parcel(protocol.Failed(number=header.number, reason=reason), [wire.encode(header), *wire.tables_of(parcel)])


WAITS = 100


def reply_alone(make_executor: Callable[[], SliceExecutor], parcel: Parcel, epoch: int, timeout_s: float) -> Parcel:
    """Runs a suspect slice in a process of its own. The worker lives on, so it can tell a crash from a kill."""
    context = multiprocessing.get_context("spawn")  # Never fork: thread pools hang after it
    ours, theirs = context.Pipe()
    child = context.Process(target=_attempt, args=(make_executor, epoch, theirs), daemon=True)
    child.start()
    theirs.close()
    try:
        with ours:
            ours.recv()
            ours.send(_detached(parcel))
            # In steps, so that a pause of both processes counts as one step
            if not any(ours.poll(timeout_s / WAITS) for _ in range(WAITS)):
                return failure(parcel, f"it took longer than delivery.slice_timeout ({timeout_s:g} s)")
            reply: Parcel = ours.recv()
            return reply
    except EOFError, OSError:
        child.join()
        status = child.exitcode or 0
        return failure(
            parcel, f"it crashed its process: {signal.strsignal(-status) if status < 0 else f'exit {status}'}"
        )
    finally:
        child.kill()
        child.join()


def _attempt(make_executor: Callable[[], SliceExecutor], epoch: int, connection: Connection) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    executor = make_executor()
    connection.send("warm")
    connection.send(_detached(executor.replies([connection.recv()], epoch)[0]))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _detached(parcel: Parcel) -> Parcel:
    return Parcel(parcel.message, [bytes(frame) for frame in parcel.frames])
