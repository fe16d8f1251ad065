"""Both ends of a session over real sockets, in one process."""

import stat
import time
from contextlib import ExitStack, closing

import pytest
import zmq

from flesim.stream.delivery import protocol, wire
from flesim.stream.delivery.hub import Hub
from flesim.stream.delivery.link import Contact, Link
from flesim.stream.delivery.metrics import Metrics
from flesim.stream.delivery.settings import LOOPBACK, DeliverySettings
from flesim.stream.delivery.sockets import Secret, Sockets, send
from flesim.stream.errors import BadInput, FlesimError

OURS, THEIRS = b"o" * 32, b"t" * 32
SETTINGS = DeliverySettings(silence=0.3, max_frame=1e6)
HELLO = protocol.Hello(role="work", process="p", pid=1, terms={"seed": "1"}, listen=LOOPBACK, metrics_port=0)


class Pair:
    def __init__(self, resources, metrics, encrypt):
        self.resources, self.metrics, self.events = resources, metrics, []
        sockets = resources.enter_context(closing(Sockets(SETTINGS.max_frame)))
        sockets.secret = self.secret = Secret(OURS, encrypt)
        socket, self.port = sockets.listen(LOOPBACK, 0, "the test")
        self.hub = Hub(socket, "run", "", {"seed": "1"})

    def link(self, secret=None, hello=HELLO, settings=SETTINGS):
        link = Link(lambda: Contact(LOOPBACK, self.port, secret or self.secret), settings, self.metrics)
        link.greeting = hello
        return self.resources.enter_context(closing(link))

    def until(self, link, done):
        deadline = time.monotonic() + 20
        while not done():
            assert time.monotonic() < deadline
            link.exchange(0.01)
            self.events += [parcel and parcel.message for _, parcel in self.hub.events()]
            for peer in self.hub.peers.values():
                self.hub.send(peer, protocol.Pulse(draining=False, limit=0))


@pytest.fixture(scope="module")
def metrics():
    with closing(Metrics("work", LOOPBACK, 0)) as metrics:
        yield metrics


@pytest.fixture(params=[False, True], ids=["plain", "curve"])
def pair(request, metrics):
    with ExitStack() as resources:
        yield Pair(resources, metrics, request.param)


def test_the_secret_is_made_once_for_its_owner_alone_and_never_shown(tmp_path):
    path = tmp_path / "volume" / "secret"
    assert Secret.read(path, False) is None
    secret = Secret.ensure(path, False)
    assert secret == Secret.ensure(path, False) != Secret.ensure(tmp_path / "other", False)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(path.parent.iterdir()) == [path]
    assert secret.value.decode() not in repr(Contact("host", 1, secret))
    path.write_text("short")
    with pytest.raises(BadInput, match="shorter than 16"):
        Secret.ensure(path, False)


def test_only_those_who_prove_the_secret_are_heard(pair):
    with zmq.Context() as context, ExitStack() as sockets:
        for secret in (None, Secret(THEIRS, False), Secret(THEIRS, True), Secret(OURS, not pair.secret.encrypt), "key"):
            stranger = sockets.enter_context(context.socket(zmq.DEALER))
            stranger.linger = 0
            if secret == "key":  # Knows the selector's public key, and nothing more
                Secret(OURS, True).present(stranger)
                stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
            elif secret is not None:
                secret.present(stranger)
            stranger.connect(f"tcp://{LOOPBACK}:{pair.port}")
            send(stranger, [wire.encode(HELLO.model_copy(update={"process": "stranger"}))])
        link = pair.link()
        pair.until(link, lambda: sum(isinstance(event, protocol.Beat) for event in pair.events) > 10)
    assert {event.process for event in pair.events if isinstance(event, protocol.Hello)} == {"p"}


def test_a_role_of_another_run_is_told_why_it_cannot_join(pair):
    link = pair.link(Secret(THEIRS, pair.secret.encrypt), settings=SETTINGS.model_copy(update={"patience": 0.5}))
    with pytest.raises(FlesimError, match="secret"):
        pair.until(link, lambda: False)


def test_other_settings_are_refused_with_the_reason(pair):
    link = pair.link(hello=HELLO.model_copy(update={"terms": {"seed": "2"}}))
    with pytest.raises(BadInput, match="seed is 1 in the run, but it has 2"):
        pair.until(link, lambda: False)
    assert not pair.hub.peers


@pytest.mark.parametrize("bad", [[b"\xc1 no header"], [wire.encode(protocol.Ready(number=0)), bytes(2_000_000)]])
def test_a_good_frame_gets_through_after_a_bad_or_oversized_one(pair, bad):
    link = pair.link()
    pair.until(link, lambda: link.run)
    send(link._socket, bad)
    pair.until(link, lambda: pair.events.count(HELLO) >= 2 and link.run)
    link.send(protocol.Ready(number=1))
    pair.until(link, lambda: protocol.Ready(number=1) in pair.events)
    assert protocol.Ready(number=0) not in pair.events
    assert len(pair.hub.peers) == 1


def test_a_frame_of_exactly_the_limit_gets_through(pair):
    link = pair.link()
    pair.until(link, lambda: link.run)
    link.send(protocol.Ready(number=1), bytes(int(SETTINGS.max_frame)))
    pair.until(link, lambda: protocol.Ready(number=1) in pair.events)


def test_a_peer_is_dead_after_so_many_unanswered_beats(pair):
    link = pair.link()
    pair.until(link, lambda: link.run)
    [peer] = pair.hub.peers.values()
    deaths = [list(pair.hub.beat()) for _ in range(protocol.BEATS_TO_SILENCE + 1)]
    assert deaths == [[]] * protocol.BEATS_TO_SILENCE + [[(peer, None)]]
