"""Within one machine, a producer writes a slice straight into its worker's memory, as RDMA does in the real FLES.

A slot is an anonymous file in memory, which the worker lends with one Fetch. It is lent again only when that Fetch has
been answered and the slice is done with. Any other slot is abandoned, so a producer that writes late harms nobody.
A producer that cannot reach the slot, from another machine, container or user, sends the slice through the socket.
"""

import ctypes
import mmap
import os
import resource
import sys
import uuid
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from flesim.stream.delivery.wire import BadFrame, Frame

AVAILABLE = sys.platform == "linux"
MOST_SLOTS = 64
"""Each takes two file descriptors, and together they take no more than a quarter of those allowed."""
LINE_BYTES = 64
CLOSE_ON_EXEC = 1


class _Slot:
    def __init__(self) -> None:
        name = uuid.uuid4().hex
        # From the C library, since portable builds of Python, such as uv's, have no os.memfd_create
        self._file = ctypes.CDLL(None, use_errno=True).memfd_create(f"flesim-{name}".encode(), CLOSE_ON_EXEC)
        if self._file < 0:
            raise OSError(ctypes.get_errno(), "no file in memory could be made")
        weakref.finalize(self, os.close, self._file)
        self.address = f"{os.getpid()}/{self._file}/{name}"
        self._mapped = memoryview(b"")

    def view(self, size: int) -> memoryview:
        """The mapping is kept, since making one costs as much as a copy."""
        if size > len(self._mapped):
            if size > os.fstat(self._file).st_size:
                raise BadFrame("a slot holds less than its producer says")
            with suppress(OSError):  # `ulimit -f` holds for these files too
                os.ftruncate(self._file, size * 3 // 2)  # room to grow, which takes no memory until it is written
            self._mapped = memoryview(mmap.mmap(self._file, 0, prot=mmap.PROT_READ))
        return self._mapped[:size]


class Inbox:
    def __init__(self) -> None:
        self._most = min(MOST_SLOTS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8)
        self._free: list[_Slot] = []
        self._lent: dict[str, _Slot] = {}
        self._all = weakref.WeakSet[_Slot]()

    def lend(self) -> str | None:
        """A slot's address, if one can be had."""
        if not self._free and len(self._all) < self._most:
            with suppress(OSError):
                self._all.add(new := _Slot())
                self._free.append(new)
        if not self._free:
            return None
        slot = self._free.pop()
        self._lent[slot.address] = slot
        return slot.address

    def collect(self, address: str, sizes: Sequence[int]) -> list[Frame]:
        """The frames that were put there. The slot is free again when nothing refers to them."""
        if address not in self._lent:
            raise BadFrame("a slice was put into a slot that is not lent")
        slot, places = self._lent.pop(address), _places(sizes)
        view = slot.view(places[-1])
        weakref.finalize(view, self._free.append, slot)
        whole = pa.py_buffer(view)
        return [whole.slice(place, size) for place, size in zip(places, sizes, strict=False)]

    def abandon(self) -> None:
        self._lent.clear()


def put(address: str, frames: Sequence[Frame]) -> bool:
    """Whether the frames are now in that slot."""
    if not AVAILABLE:
        return False
    process, number, name = address.split("/")
    with suppress(OSError):
        # On another machine that is any file of any process, so it is held and looked at before it is opened
        held = os.open(f"/proc/{process}/fd/{number}", os.O_PATH)
        try:
            path = Path(f"/proc/self/fd/{held}")
            if str(path.readlink()) != f"/memfd:flesim-{name} (deleted)":
                return False
            with path.open("r+b", buffering=0) as slot:
                places = zip(frames, _places([len(frame) for frame in frames]), strict=False)
                return all(os.pwrite(slot.fileno(), frame, place) == len(frame) for frame, place in places)
        finally:
            os.close(held)
    return False


def _places(sizes: Sequence[int]) -> list[int]:
    """Where each frame starts, on a cache line; then where the last ends."""
    places = [0]
    for size in sizes:
        places[-1] += -places[-1] % LINE_BYTES
        places.append(places[-1] + size)
    return places
