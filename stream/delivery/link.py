"""A producer's or worker's end of its session with the selector: it joins, beats, rejoins and leaves."""

import logging
import math
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from flesim.stream.delivery import protocol, wire
from flesim.stream.delivery.metrics import Metrics
from flesim.stream.delivery.process import StopRequests
from flesim.stream.delivery.protocol import BEATS_TO_SILENCE, Message
from flesim.stream.delivery.settings import DeliverySettings
from flesim.stream.delivery.sockets import Secret, Socket, Sockets, received, send
from flesim.stream.errors import BadInput, FlesimError

log = logging.getLogger(__name__)

GRACE_S = 0.8
"""After a signal: time to learn whether the selector had one too, and needs this role for its drain."""
LAST_WORDS_MS = 500
REFUSALS = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
NEEDED = "it must be running, with the same secret and the same network.encrypt"


@dataclass(frozen=True)
class Contact:
    host: str
    port: int
    secret: Secret


Locate = Callable[[], Contact | None]
"""Asked again at each doubt, since a selector may move. None while its address or its secret is not there yet."""


def dial(sockets: Sockets, contact: Contact, events: int = 0) -> tuple[Socket, Socket]:
    """A socket to the selector, and a monitor that reports a failed handshake and these other events."""
    sockets.secret = contact.secret
    socket = sockets.dealer()
    monitor = socket.get_monitor_socket(REFUSALS | events, f"inproc://{uuid.uuid4()}")
    try:
        socket.connect(f"tcp://{contact.host}:{contact.port}")
    except zmq.ZMQError:
        monitor.close()
        raise BadInput(f"{contact.host!r} is not the name or address of a host") from None
    return socket, monitor


def turned_away(selector: str, event: int) -> BadInput:
    if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
        return BadInput(f"{selector} has another secret: name its file with --secret-file")
    return BadInput(f"{selector} cannot be understood: network.encrypt must be the same for all roles")


class Link:
    def __init__(self, locate: Locate, settings: DeliverySettings, metrics: Metrics) -> None:
        self.sockets = Sockets(settings.max_frame)
        self.poller = zmq.Poller()
        self.greeting: Message = protocol.Ask()
        self.on_beat: Callable[[], dict[str, Any]] = dict
        """Gives the role's own fields of a Beat."""
        self.contact: Contact | None = None
        self.run: str | None = None
        """The run's identity, while there is a session."""
        self.draining = False
        self.settings = settings
        self.metrics = metrics
        self._locate, self._stops = locate, StopRequests()
        self._beat_s = settings.silence / BEATS_TO_SILENCE
        self._socket: Socket | None = None
        self._monitor: Socket | None = None
        self._next_beat = 0.0
        self._unheard = self._alone = 0
        self.finished = False
        self._lock = threading.Lock()
        self._busy_beats_left: float | None = None

    def join(self, hello: protocol.Hello) -> None:
        """Warm-up is over. From now on a signal lets the role leave in good order."""
        self.greeting = hello
        self.metrics.end_warm_up()
        self._stops.install()

    def exchange(self, timeout_s: float) -> tuple[list[Message], dict[Any, int]]:
        """Waits for anything in `poller`. Gives the selector's messages, and whatever else can be read."""
        if time.monotonic() >= self._next_beat:
            self._tick()
        wait_s = max(0.0, min(timeout_s, self._next_beat - time.monotonic()))
        if not self.poller.sockets:
            time.sleep(wait_s)
        readable = dict(self.poller.poll(math.ceil(wait_s * 1000)))
        if self._monitor is not None and self._monitor in readable:
            raise turned_away(self._selector, recv_monitor_message(self._monitor)["event"])
        if self._socket is None or self._socket not in readable:
            return [], readable
        return list(self._hear(self._socket)), readable

    def send(self, message: Message, *frames: wire.Frame) -> None:
        if self._socket is not None and self.run is not None:
            send(self._socket, [wire.encode(message), *frames])

    @property
    def leaving(self) -> bool:
        return self._stops.count > 0 and not self.draining

    def over(self, idle: bool) -> bool:
        """After a signal a role stays for the selector's drain. If there is none, it goes once it is idle."""
        if self.finished or self._stops.count > 1 or (self._stops.count and self.run is None):
            return True
        if not self.leaving:
            return False
        return time.monotonic() > self._stops.first_at + GRACE_S + (0 if idle else self.settings.silence)

    def start_over(self) -> None:
        """Hand everything back, and join again a beat later, when others have had the chance to take it."""
        self.send(protocol.Bye())
        self._hang_up(LAST_WORDS_MS)
        self._next_beat = time.monotonic() + self._beat_s

    def close(self) -> None:
        self._beat()
        self.start_over()
        self.sockets.close()

    def start_heart(self) -> None:
        threading.Thread(target=self._beat_while_busy, name="heart", daemon=True).start()

    @contextmanager
    def busy(self, limit_s: float) -> Iterator[None]:
        """Lends the socket to the heart's thread, which ends the process if this lasts longer than the limit."""
        self._busy_beats_left = limit_s / self._beat_s
        try:
            yield
        finally:
            with self._lock:
                self._busy_beats_left = None

    def _beat_while_busy(self) -> None:
        while True:
            time.sleep(self._beat_s)
            with self._lock:
                if self._busy_beats_left is None:
                    continue
                if self._busy_beats_left < 0:
                    log.error("a slice took longer than delivery.slice_timeout, so this worker ends")
                    os._exit(1)
                self._busy_beats_left -= 1
                self._beat()

    def _beat(self) -> None:
        if self.run is not None:
            self.send(self.metrics.beat(**self.on_beat()))

    def _tick(self) -> None:
        self._next_beat = time.monotonic() + self._beat_s
        self._beat()
        self._unheard += 1
        self._alone += 1
        if self._alone * self._beat_s > self.settings.patience:
            raise FlesimError(f"gave up on {self._selector} after {self.settings.patience:g} s: {NEEDED}")
        if self._alone == 2 * BEATS_TO_SILENCE:
            log.warning("waiting for %s: %s", self._selector, NEEDED)
        if self._socket is None or self._unheard > 2:
            contact = self._locate()
            if self._socket is None or self._unheard > BEATS_TO_SILENCE or contact not in (None, self.contact):
                self._dial(contact)

    def _dial(self, contact: Contact | None) -> None:
        self._hang_up(0)
        if contact is None:
            return
        self.contact, self._unheard = contact, 0
        self._socket, self._monitor = dial(self.sockets, contact)
        for socket in (self._socket, self._monitor):
            self.poller.register(socket, zmq.POLLIN)
        send(self._socket, [wire.encode(self.greeting)])

    def _hang_up(self, linger_ms: int) -> None:
        if self._socket is not None and self._monitor is not None:
            self._socket.disable_monitor()
            for socket in (self._socket, self._monitor):
                self.poller.unregister(socket)
                socket.close(linger_ms if self.run else 0)
        self._socket = self._monitor = self.run = None
        self.metrics.ready = self.draining = False

    def _hear(self, socket: Socket) -> Iterator[Message]:
        for frames in received(socket):
            self._unheard = self._alone = 0
            try:
                message = wire.decode(frames[0])
            except wire.OtherVersion:
                raise
            except wire.BadFrame:
                message = protocol.Rejoin()
            match message:
                case protocol.Pulse():
                    self.draining = message.draining
                case protocol.Welcome():
                    self.run, self.metrics.ready = message.run, True
                case protocol.Finished():
                    self.finished = True
                case protocol.Refused():
                    raise BadInput(f"{self._selector} refused this process: {message.reason}")
                case protocol.Rejoin():
                    self._dial(self.contact)
                    return
            yield message

    @property
    def _selector(self) -> str:
        return f"the selector at {self.contact.host}:{self.contact.port}" if self.contact else "the selector"
