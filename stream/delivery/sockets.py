"""ZeroMQ sockets that prove the run's secret, never block, never discard and never hang at exit.

High-water marks are off: they lose messages and do not bound bytes. Credits and the producers' buffers bound memory.
"""

import hmac
import os
import secrets
import socket as system
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import zmq
from zmq.utils import z85

from flesim.stream.delivery.wire import Frame
from flesim.stream.errors import BadInput

SHORTEST = 16


@dataclass(frozen=True)
class Secret:
    value: bytes = field(repr=False)
    encrypt: bool = False

    @classmethod
    def read(cls, path: Path, encrypt: bool) -> Self | None:
        """None while the file does not exist."""
        try:
            value = path.read_bytes().strip()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise BadInput(f"cannot read the secret file {path}: {error.strerror}") from None
        if len(value) < SHORTEST:
            raise BadInput(
                f"the secret in {path} is shorter than {SHORTEST} characters: remove the file to get a new one"
            )
        return cls(value, encrypt)

    @classmethod
    def ensure(cls, path: Path, encrypt: bool) -> Self:
        """Make the file if it is missing. It appears whole, and of several processes that try at once, one wins."""
        while (secret := cls.read(path, encrypt)) is None:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".") as draft:
                    print(secrets.token_hex(32), file=draft, flush=True)
                    os.fsync(draft.fileno())
                    with suppress(FileExistsError):
                        os.link(draft.name, path.resolve())
            except OSError as error:
                raise BadInput(f"cannot make the secret file {path}: {error.strerror}") from None
        return secret

    def guard(self, socket: zmq.Socket[bytes]) -> None:
        """Make a listening socket put every connection to the doorkeeper."""
        socket.zap_domain = b"flesim"
        if self.encrypt:
            socket.curve_server = True
            socket.curve_secretkey = self._key("server")
        else:
            socket.plain_server = True

    def present(self, socket: zmq.Socket[bytes]) -> None:
        if self.encrypt:
            socket.curve_serverkey = zmq.curve_public(self._key("server"))
            socket.curve_publickey = zmq.curve_public(self._key("client"))
            socket.curve_secretkey = self._key("client")
        else:
            socket.plain_username = b"flesim"
            socket.plain_password = self._key("password")

    def admits(self, mechanism: bytes, credential: bytes) -> bool:
        if self.encrypt:
            expected = b"CURVE" + z85.decode(zmq.curve_public(self._key("client")))
        else:
            expected = b"PLAIN" + self._key("password")
        return hmac.compare_digest(mechanism + credential, expected)

    def _key(self, purpose: str) -> bytes:
        """One for each purpose, so that a password seen on the wire tells nothing of the CURVE keys."""
        return z85.encode(hmac.digest(self.value, purpose.encode(), "sha256"))


Socket = zmq.Socket[bytes]

LONGEST_BURST = 256
"""Messages taken from one socket before the caller's other duties get a turn."""
ENVELOPE = 64
"""CURVE adds 33 bytes to a frame, and ZeroMQ judges the size before it decrypts."""
OPTIONS = {
    zmq.LINGER: 0,
    zmq.SNDHWM: 0,
    zmq.RCVHWM: 0,
    zmq.CONNECT_TIMEOUT: 1000,
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 30,
    zmq.TCP_KEEPALIVE_INTVL: 10,
}
# Plain integers: combining pyzmq's enums costs as much as the call that takes them
_NOW, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)


class Sockets:
    """One process's sockets. Closing it closes them all."""

    def __init__(self, max_frame: float) -> None:
        self.secret: Secret | None = None
        self._max_frame = int(max_frame)
        self._context: zmq.Context[Socket] = zmq.Context()
        self._made: list[Socket] = []

    def listen(self, host: str, port: int, purpose: str) -> tuple[Socket, int]:
        """A ROUTER and its port. A process has one at most."""
        door = self._context.socket(zmq.REP)
        door.bind("inproc://zeromq.zap.01")
        threading.Thread(target=self._keep_door, args=(door,), name="doorkeeper", daemon=True).start()
        socket = self._new(zmq.ROUTER)
        socket.router_mandatory = True
        assert self.secret is not None
        self.secret.guard(socket)
        try:
            socket.bind(f"tcp://{system.gethostbyname(host)}:{port}")
        except (OSError, zmq.ZMQError) as error:
            raise cannot_listen(host, port, purpose, error) from None
        return socket, int(socket.get_string(zmq.LAST_ENDPOINT).rpartition(":")[2])

    def dealer(self) -> Socket:
        socket = self._new(zmq.DEALER)
        assert self.secret is not None
        self.secret.present(socket)
        return socket

    def close(self) -> None:
        for socket in self._made:
            socket.close()
        self._context.term()

    def _new(self, kind: int) -> Socket:
        socket = self._context.socket(kind)
        for option, value in OPTIONS.items():
            socket.set(option, value)
        socket.maxmsgsize = self._max_frame + ENVELOPE
        self._made = [socket, *(other for other in self._made if not other.closed)]
        return socket

    def _keep_door(self, door: Socket) -> None:
        """Answers ZeroMQ's authentication requests (RFC 27)."""
        with door, suppress(zmq.ContextTerminated):
            while True:
                version, request, _domain, _address, _identity, mechanism, *credentials = door.recv_multipart()
                admitted = self.secret and credentials and self.secret.admits(mechanism, credentials[-1])
                door.send_multipart([version, request, b"200" if admitted else b"400", b"", b"", b""])


def cannot_listen(host: str, port: int, purpose: str, error: OSError | zmq.ZMQError) -> BadInput:
    if error.errno == zmq.EADDRINUSE:
        return BadInput(f"port {port} on {host} is already in use: choose another for {purpose}")
    return BadInput(f"cannot listen on {host}:{port} for {purpose}: {error.strerror}")


def send(socket: Socket, frames: Sequence[Frame]) -> bool:
    """False if the connection is gone. Frames are not copied, so they must never be written to again."""
    try:
        for frame in frames[:-1]:
            socket.send(frame, _MORE, copy=False)
        socket.send(frames[-1], _NOW, copy=False)
    except zmq.ZMQError as error:
        if error.errno not in (zmq.EAGAIN, zmq.EHOSTUNREACH):
            raise
        return False
    return True


def received(socket: Socket) -> Iterator[list[zmq.Frame]]:
    """The messages that are waiting."""
    for _ in range(LONGEST_BURST):
        try:
            frames = [socket.recv(_NOW, copy=False)]
        except zmq.Again:
            return
        while frames[-1].more:
            frames.append(socket.recv(copy=False))
        yield frames
