import os
import subprocess
import sys

import pyarrow as pa
import pytest

from flesim.stream.delivery import inbox, wire
from flesim.stream.delivery.inbox import Inbox, put

pytestmark = pytest.mark.skipif(not inbox.AVAILABLE, reason="slots need Linux")


def sizes_of(frames):
    return [len(frame) for frame in frames]


def passed_through(box, frames):
    address = box.lend()
    assert put(address, frames)
    return address, box.collect(address, sizes_of(frames))


def test_another_process_puts_frames_of_any_size_on_cache_lines():
    box = Inbox()
    for sizes in ([5, 1000, 64], [3_000_001, 7], [9]):
        address = box.lend()
        frames = f"[bytes([place + 1]) * size for place, size in enumerate({sizes})]"
        script = f"from stream.delivery.inbox import put; assert put({address!r}, {frames})"
        subprocess.run([sys.executable, "-c", script], check=True)
        got = box.collect(address, sizes)
        assert [frame.to_pybytes() for frame in got] == eval(frames)
        assert not any(frame.address % 64 or frame.is_mutable for frame in got)
        del got


def test_a_slot_is_lent_again_only_when_no_column_of_its_slice_is_left():
    box, batch = Inbox(), pa.record_batch({"x": list(range(1000))})
    address, frames = passed_through(box, [wire.encode_batch(batch, "t")])
    column = wire.decode_batch(frames[0], "t")["x"].to_numpy()[500:]
    del frames
    other, kept = passed_through(box, [bytes(10_000)])
    assert other != address
    assert column.tolist() == list(range(500, 1000))
    del column
    assert box.lend() == address
    assert kept[0].size == 10_000


def test_a_producer_that_writes_after_the_worker_gave_up_harms_nothing():
    box = Inbox()
    late = box.lend()
    box.abandon()
    address, frames = passed_through(box, [b"good"])
    assert address.split("/")[:2] == late.split("/")[:2], "the new slot should have the old one's descriptor"
    assert not put(late, [b"late"])
    with pytest.raises(wire.BadFrame, match="not lent"):
        box.collect(late, [4])
    assert frames[0].to_pybytes() == b"good"


def test_an_address_from_another_machine_opens_no_file_here(tmp_path):
    path, name = tmp_path / "results", "0" * 32
    path.write_bytes(b"precious")
    os.mkfifo(tmp_path / "pipe")
    with path.open("r+b") as file, os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        for number in (file.fileno(), pipe.fileno(), 999_999):
            assert not put(f"{os.getpid()}/{number}/{name}", [b"a slice"])
    assert path.read_bytes() == b"precious"


def test_a_slot_that_was_not_used_comes_back_and_one_that_holds_too_little_is_refused():
    box = Inbox()
    address = box.lend()
    assert box.collect(address, []) == []
    assert box.lend() == address
    with pytest.raises(wire.BadFrame, match="holds less"):
        box.collect(address, [100])


def test_a_limit_on_the_size_of_files_only_sends_larger_slices_through_the_socket():
    script = """
import resource
from stream.delivery.inbox import Inbox, put
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
box = Inbox()
assert not put(address := box.lend(), [bytes(10_001)]) and box.collect(address, []) == []
assert put(address := box.lend(), [b"x" * 9000]) and box.collect(address, [9000])[0].to_pybytes() == b"x" * 9000
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_slot_that_is_lent_can_be_read_under_a_low_limit_on_open_files():
    script = """
import resource
from stream.delivery.inbox import Inbox, put
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
box = Inbox()
lent = list(iter(box.lend, None))
assert lent and all([put(address, [b"x"]) and box.collect(address, [1]) for address in lent])
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_slots_are_limited_and_abandoned_ones_are_closed():
    box, before = Inbox(), len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    assert [box.lend() is None for _ in range(inbox.MOST_SLOTS + 1)] == [False] * inbox.MOST_SLOTS + [True]
    box.abandon()
    assert len(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208
    assert box.lend()
