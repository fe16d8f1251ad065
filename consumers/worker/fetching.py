"""A worker's connections to the producers, and the slices that it has asked them for."""

import time
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any

import zmq

from stream.delivery import inbox, protocol, wire
from stream.delivery.link import Link
from stream.delivery.sockets import Socket, received, send

IDLE_S = 60.0
"""A connection that is unused for so long is closed: its producer may be gone for good."""


class Fetcher:
    def __init__(self, link: Link) -> None:
        self._link, self._inbox = link, inbox.Inbox()
        self._sockets: dict[str, tuple[Socket, float]] = {}
        self._asked: dict[int, tuple[protocol.Assign, float]] = {}
        self._patience_s = link.settings.silence

    def fetch(self, assign: protocol.Assign) -> None:
        link, now = self._link, time.monotonic()
        if link.run is None or link.contact is None:
            return
        endpoint = f"tcp://{assign.host or link.contact.host}:{assign.port}"
        if endpoint in self._sockets:
            socket = self._sockets[endpoint][0]
        else:
            self._close([stale for stale, (_, used) in self._sockets.items() if now - used > IDLE_S + self._patience_s])
            socket = link.sockets.dealer()
            socket.connect(endpoint)
            link.poller.register(socket, zmq.POLLIN)
        self._sockets[endpoint], self._asked[assign.number] = (socket, now), (assign, now)
        slot = self._inbox.lend() if link.settings.shared_memory and inbox.AVAILABLE else None
        send(socket, [wire.encode(protocol.Fetch(run=link.run, number=assign.number, slot=slot))])

    def arrivals(self, readable: Container[Any]) -> Iterator[tuple[protocol.Assign, wire.Parcel]]:
        for socket, _ in self._sockets.values():
            for header, *frames in received(socket) if socket in readable else ():
                with suppress(wire.BadFrame):
                    message = wire.decode(header)
                    if isinstance(message, protocol.Placed) and frames:
                        placed = self._inbox.collect(message.slot, message.sizes)
                        message, frames = wire.decode(frames[0]), [*placed, *frames[1:]]
                    if isinstance(message, protocol.Slice) and message.number in self._asked:
                        assign, asked = self._asked.pop(message.number)
                        if time.monotonic() - asked < self._link.settings.silence / 2:
                            self._patience_s = self._link.settings.silence
                        yield assign, wire.Parcel(message, frames)

    def overdue(self) -> bool:
        """Each time in a row doubles the patience, so that a slow link gets its slices through in the end."""
        if not self._asked or time.monotonic() - next(iter(self._asked.values()))[1] < self._patience_s:
            return False
        self._patience_s = min(2 * self._patience_s, self._link.settings.slice_timeout)
        return True

    def forget(self) -> None:
        self._asked.clear()
        self._inbox.abandon()
        self._close(list(self._sockets))

    def _close(self, endpoints: list[str]) -> None:
        for endpoint in endpoints:
            socket, _ = self._sockets.pop(endpoint)
            self._link.poller.unregister(socket)
            socket.close()
