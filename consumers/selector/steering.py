"""A change of a live run, from the request to its epoch. There is one at a time, and these are its steps:

1. The selector revises the settings, in a thread.
2. Every worker that is heard builds and checks a processor for them, and there must be one. Slices flow all the while.
3. The ledger names the first slice that the change can still reach. Partitions hold there until they agree.
4. The epoch goes into the log. Only then is it used.

Until the last step a refusal, or anybody's death, leaves the run as it was.
"""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol
from weakref import WeakKeyDictionary

from flesim.consumers.selector.accounting import Accounting
from flesim.consumers.store import epochs as epoch_log
from flesim.consumers.store.epochs import Epoch
from flesim.stream.data.outcome import TallyLayout
from flesim.stream.delivery import protocol
from flesim.stream.delivery.hub import Hub, Peer
from flesim.stream.delivery.ledger import DEATHS_TO_SUSPECT
from flesim.stream.delivery.process import Background
from flesim.stream.errors import FlesimError

log = logging.getLogger(__name__)

HOLD_S = 5.0
"""The longest that a partition holds its slices for a verdict."""
ENDING = "the run is ending"


class EpochSettings(Protocol):
    """What the selector needs to know of a run's settings."""

    epochs: list[Epoch]

    @property
    def layouts(self) -> tuple[TallyLayout, TallyLayout]: ...

    def add(self, epoch: Epoch) -> None: ...

    def revised(self, change: protocol.Change, load: dict[str, Any]) -> Epoch | None:
        """The next epoch, but for its first slice. None if nothing would change. Raises BadInput for a bad change."""

    def revision(self, epoch: Epoch) -> str:
        """What a worker builds its processor from."""


@dataclass
class _Proposal:
    route: bytes
    change: str
    revising: Future[Epoch | None]
    deadline: float
    step: Literal["revising", "preparing", "agreed", "holding"] = "revising"
    asked: set[Peer] = field(default_factory=set)
    prepared: set[Peer] = field(default_factory=set)

    @property
    def epoch(self) -> Epoch:
        epoch = self.revising.result()
        assert epoch is not None
        return epoch


class Steering:
    def __init__(self, hub: Hub, accounting: Accounting, settings: EpochSettings, folder: Path, patience_s: float):
        self.settings, self.reviser = settings, Background("reviser")
        self._hub, self._accounting, self._folder, self._patience_s = hub, accounting, folder, patience_s
        self._proposal: _Proposal | None = None
        self._briefed: WeakKeyDictionary[Peer, set[int]] = WeakKeyDictionary()
        self.on_settled: Callable[[Epoch | None], None] = lambda _: None
        """Takes up the epoch, which is in the log, and lifts the ledger's barrier. None if it was withdrawn."""

    @property
    def is_holding(self) -> bool:
        return self._proposal is not None and self._proposal.step == "holding"

    def brief(self, worker: Peer, epoch: int) -> None:
        """Before an Assign. A worker also learns of the epoch after it, if there is one, to build that in time."""
        briefed = self._briefed.setdefault(worker, {0})
        for each in self.settings.epochs[epoch : epoch + 2]:
            if each.number not in briefed:
                briefed.add(each.number)
                self._hub.send(worker, protocol.Prepare(epoch=each.number, revision=self.settings.revision(each)))

    def prepared(self, worker: Peer, message: protocol.Prepared) -> None:
        proposal = self._proposal
        if proposal is not None and proposal.change == message.change and proposal.step == "preparing":
            proposal.prepared.add(worker)
            if message.refusal is not None:
                self._settle(proposal, f"{message.refusal} ({worker})")

    def step(self, draining: bool) -> None:
        while self._hub.requests:
            self._hear(*self._hub.requests.popleft(), draining)
        if (proposal := self._proposal) is None:
            return
        if (draining and proposal.step != "holding") or time.monotonic() > proposal.deadline:
            late = "the workers were not ready in time" if proposal.step == "preparing" else "it was not agreed in time"
            self._settle(proposal, ENDING if draining else late)
        elif proposal.step == "revising" and proposal.revising.done():
            self._revised(proposal)
        elif proposal.step == "preparing":
            self._prepare(proposal)

    def close(self) -> None:
        if self._proposal is not None:
            self._settle(self._proposal, ENDING)
        self.reviser.close()

    def _hear(self, route: bytes, request: protocol.Change | protocol.Hold | protocol.Settle, draining: bool) -> None:
        proposal, refusal = self._proposal, None
        if isinstance(request, protocol.Change):
            if (refusal := ENDING if draining else self._obstacle(request)) is None:
                revise = partial(self.settings.revised, request, self._accounting.offering.load)
                deadline = time.monotonic() + self._patience_s
                self._proposal = _Proposal(route, request.change, self.reviser.submit(revise), deadline)
        elif proposal is None or proposal.change != request.change:
            refusal = "it was withdrawn"
        elif isinstance(request, protocol.Settle):
            self._settle(proposal, "it was withdrawn")
        elif proposal.step == "agreed":
            epoch = self._held(proposal)
            epoch_log.propose(self._folder, proposal.change, epoch)
            proposal.step, proposal.deadline = "holding", time.monotonic() + HOLD_S
            self._hub.answer(route, protocol.Agreed(epoch=epoch.number, first_slice=epoch.first_slice))
        if refusal is not None:
            self._hub.answer(route, protocol.Refused(reason=refusal))

    def _obstacle(self, change: protocol.Change) -> str | None:
        ledger, partitions = self._accounting.ledger, self._accounting.slices.partitions
        if change.partitions != partitions:
            return f"the run has {partitions} partitions, which change together: name the folder that holds them all"
        if self._proposal is not None:
            return "another change is under way"
        if self._accounting.offering.epoch < self.settings.epochs[-1].number:
            return "the run repeats another, and has not yet made all of that one's changes"
        return ENDING if ledger.untouched >= (math.inf if ledger.end is None else ledger.end) else None

    def _revised(self, proposal: _Proposal) -> None:
        if (error := proposal.revising.exception()) is not None:
            self._settle(proposal, str(error) if isinstance(error, FlesimError) else repr(error))
        elif proposal.revising.result() is None:
            self._proposal = None
            self._hub.answer(proposal.route, protocol.Changed(epoch=self.settings.epochs[-1].model_dump_json()))
        else:
            proposal.step = "preparing"
            self._prepare(proposal)

    def _prepare(self, proposal: _Proposal) -> None:
        epoch, revision = proposal.epoch, self.settings.revision(proposal.epoch)
        if revision != self.settings.revision(self.settings.epochs[-1]):
            workers = {peer for peer in self._hub.peers.values() if peer.hello.role == "work"}
            for worker in workers - proposal.asked:
                self._hub.send(worker, protocol.Prepare(epoch=epoch.number, revision=revision, change=proposal.change))
            proposal.asked |= workers
            if not proposal.prepared and len(proposal.asked - workers) >= DEATHS_TO_SUSPECT:
                return self._settle(proposal, "workers were lost while they prepared it, and none succeeded")
            if not proposal.prepared or any(map(self._hub.heard, workers - proposal.prepared)):
                return None
        if self._accounting.slices.partitions > 1:
            proposal.step = "agreed"
            self._hub.answer(proposal.route, protocol.Agreed(epoch=epoch.number, first_slice=None))
        else:
            epoch_log.append_epoch(self._folder, epoch := self._held(proposal))
            self._made(proposal, epoch)
        return None

    def _held(self, proposal: _Proposal) -> Epoch:
        """With the earliest first slice that this partition can give it."""
        barrier = self._accounting.ledger.hold()
        earliest = self._accounting.slices.stream_number(barrier - 1) + 1 if barrier else 0
        return proposal.epoch.model_copy(update={"first_slice": max(earliest, self.settings.epochs[-1].first_slice)})

    def _settle(self, proposal: _Proposal, refusal: str) -> None:
        """Refuses the change, unless the partitions' verdict is for it."""
        if proposal.step == "holding" and (epoch := epoch_log.settle_proposal(self._folder)):
            return self._made(proposal, epoch)
        self._proposal = None
        if proposal.step == "holding":
            self.on_settled(None)
        log.info("refused a change: %s", refusal)
        self._hub.answer(proposal.route, protocol.Refused(reason=refusal))
        return None

    def _made(self, proposal: _Proposal, epoch: Epoch) -> None:
        self._proposal = None
        self.on_settled(epoch)
        log.info("epoch %d begins at slice %d", epoch.number, epoch.first_slice)
        self._hub.answer(proposal.route, protocol.Changed(epoch=epoch.model_dump_json()))
