"""The selector's end of the sessions: who is there, who is refused and who has fallen silent."""

import ipaddress
import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import zmq

from flesim.stream.data.outcome import Tally
from flesim.stream.delivery import protocol, wire
from flesim.stream.delivery.protocol import BEATS_TO_SILENCE, Hello, Message
from flesim.stream.delivery.settings import EVERY_ADDRESS
from flesim.stream.delivery.sockets import Socket, received, send

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Peer:
    """One session."""

    route: bytes
    hello: Hello
    host: str
    """Where it listens."""
    unheard: int = 0

    def __str__(self) -> str:
        return f"{'worker' if self.hello.role == 'work' else 'producer'} {self.hello.pid} on {self.host}"


Event = tuple[Peer, wire.Parcel | None]
"""A session opens with a Hello. It closes with a Bye, or with None if the peer is taken for dead."""


class Hub:
    def __init__(
        self,
        socket: Socket,
        run: str,
        settings_text: str,
        terms: Mapping[str, str],
        tallies_of: Callable[[int], Sequence[Tally] | None] = lambda _: None,
    ) -> None:
        """`tallies_of` takes an epoch, and gives None for one that the run has not had."""
        self.socket, self._tallies_of = socket, tallies_of
        self.peers: dict[bytes, Peer] = {}
        self.requests: deque[tuple[bytes, protocol.Change | protocol.Hold | protocol.Settle]] = deque()
        """From whoever steers the run, each with the route for its answer."""
        self._run, self._settings_text, self._terms = run, settings_text, terms

    def count(self, role: protocol.Role) -> int:
        return sum(peer.hello.role == role for peer in list(self.peers.values()))

    def heard(self, peer: Peer) -> bool:
        """Whether its last beats have come. One that is not heard may be frozen, and not yet taken for dead."""
        return peer.unheard <= BEATS_TO_SILENCE // 4

    def send(self, peer: Peer, message: Message) -> None:
        if not self.answer(peer.route, message):
            self.give_up(peer)

    def give_up(self, peer: Peer) -> None:
        """Ends the session at the next beat."""
        peer.unheard = BEATS_TO_SILENCE

    def ask_to_rejoin(self, peer: Peer) -> Event:
        """Ends the session now, so that nothing that the peer has sent meanwhile is heard."""
        self.send(peer, protocol.Rejoin())
        return self.peers.pop(peer.route), wire.Parcel(protocol.Bye())

    def beat(self) -> Iterator[Event]:
        for peer in list(self.peers.values()):
            peer.unheard += 1
            if peer.unheard > BEATS_TO_SILENCE:
                yield self.peers.pop(peer.route), None

    def events(self) -> Iterator[Event]:
        for route, header, *frames in received(self.socket):
            peer = self.peers.get(route.bytes)
            try:
                message = wire.decode(header)
            except wire.BadFrame as error:
                log.warning("%s", error)
                self.answer(route.bytes, protocol.Rejoin())
                if peer is not None:
                    yield self.peers.pop(peer.route), None
                continue
            if isinstance(message, protocol.Change | protocol.Hold | protocol.Settle):
                self.requests.append((route.bytes, message))
            elif isinstance(message, protocol.Describe):
                self.answer(route.bytes, self._description(message.epoch))
            elif peer is None:
                yield from self._greet(route.bytes, message, header)
            elif not isinstance(message, Hello):
                peer.unheard = 0
                if isinstance(message, protocol.Bye):
                    del self.peers[peer.route]
                yield peer, wire.Parcel(message, frames)

    def _description(self, epoch: int) -> Message:
        if (tallies := self._tallies_of(epoch)) is None:
            return protocol.Refused(reason=f"the run has no epoch {epoch}")
        described = [{"name": tally.name, "labels": dict(tally.labels), "unit": tally.unit} for tally in tallies]
        return protocol.Description(epoch=epoch, terms=dict(self._terms), tallies=described)

    def _greet(self, route: bytes, message: Message, header: zmq.Frame) -> Iterator[Event]:
        if not isinstance(message, Hello):
            asks = isinstance(message, protocol.Ask)
            self.answer(route, protocol.Settings(text=self._settings_text) if asks else protocol.Rejoin())
            return
        source = str(header.get("Peer-Address"))
        peer = Peer(route, message, source if message.listen == EVERY_ADDRESS else message.listen)
        reason = differences(self._terms, message.terms, "it")
        if message.role == "produce" and is_loopback(peer.host) and not is_loopback(source):
            reason = "it listens on loopback, where workers on other machines cannot reach it: give it --listen"
        if reason:
            log.warning("refused %s: %s", peer, reason)
            self.answer(route, protocol.Refused(reason=reason))
            return
        for earlier in [other for other in self.peers.values() if other.hello.process == message.process]:
            yield self.peers.pop(earlier.route), wire.Parcel(protocol.Bye())
        self.peers[route] = peer
        self.send(peer, protocol.Welcome(run=self._run))
        yield peer, wire.Parcel(message)

    def answer(self, route: bytes, message: Message) -> bool:
        return send(self.socket, [route, wire.encode(message)])


def differences(run: Mapping[str, str], other: Mapping[str, str], who: str) -> str:
    """Empty if there are none."""
    found = [
        f"{key} is {run.get(key, 'unset')} in the run, but {who} has {other.get(key, 'it unset')}"
        for key in {**run, **other}
        if run.get(key) != other.get(key)
    ]
    return "; ".join(found[:3]) + (f"; and {len(found) - 3} more" if len(found) > 3 else "")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
