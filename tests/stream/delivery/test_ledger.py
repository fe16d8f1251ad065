import random
from bisect import bisect_right
from collections import Counter

import pytest

from flesim.stream.delivery.ledger import Acknowledge, Deliver, Ledger, Record


def delivered(actions):
    return [(action.number, action.worker) for action in actions if isinstance(action, Deliver)]


def test_a_worker_gets_no_more_than_its_credits_and_the_lowest_slices_first():
    ledger = Ledger(None)
    for number in (3, 1, 0, 2):
        assert ledger.ready("p", number) == []
    assert delivered(ledger.worker_joined("w", 2)) == [(0, "w"), (1, "w")]
    assert delivered(ledger.processed("w", 1)) == [(2, "w")]


def test_idle_workers_take_turns():
    ledger = Ledger(None)
    for worker in "abc":
        ledger.worker_joined(worker, 3)
    turns = []
    for number in range(6):
        [(_, worker)] = delivered(ledger.ready("p", number))
        ledger.processed(worker, number)
        turns.append(worker)
    assert "".join(turns) == "abcabc"


def test_the_first_outcome_wins_and_is_acknowledged_only_after_its_commit():
    ledger = Ledger(1)
    ledger.worker_joined("w", 1)
    ledger.ready("p", 0)
    assert ledger.processed("w", 0) == [Record(0, "processed")]
    assert ledger.dropped("p", 0) == ledger.processed("w", 0) == []
    assert not ledger.done
    assert ledger.committed([0]) == [Acknowledge(0, "p")]
    assert ledger.ready("p", 0) == ledger.dropped("p", 0) == [Acknowledge(0, "p")]
    assert ledger.done


def test_deaths_make_a_slice_run_alone_and_only_its_own_failures_quarantine_it():
    ledger = Ledger(1)
    ledger.ready("p", 0)
    alone = []
    for worker, died in enumerate([False, True, True, True, True, True]):
        alone.append(ledger.worker_joined(worker, 1)[0].alone)
        ledger.worker_left(worker, died)
    assert alone == [False, False, False, True, True, True]
    ledger.worker_joined("w", 1)
    assert delivered(ledger.failed("w", 0)) == delivered(ledger.failed("w", 0)) == [(0, "w")]
    assert ledger.failed("w", 0) == [Record(0, "quarantined")]


def test_a_stop_keeps_the_gaps_and_refuses_later_slices():
    ledger = Ledger(None)
    ledger.dropped("p", 2)
    ledger.stop()
    assert ledger.dropped("p", 3) == []
    assert (ledger.end, set(ledger.unresolved)) == (3, {0, 1})


def test_a_slice_that_two_producers_hold_outlives_either_and_is_acknowledged_to_both():
    ledger = Ledger(None)
    for producer in "abc":
        ledger.ready(producer, 0)
    ledger.producer_left("a")
    assert (ledger.unheld, ledger.queued) == ([], 1)
    assert ledger.worker_joined("w", 1) == [Deliver(0, "b", "w", alone=False, again=False)]
    ledger.processed("w", 0)
    assert ledger.committed([0]) == [Acknowledge(0, "b"), Acknowledge(0, "c")]


def test_a_write_off_spares_what_a_producer_holds():
    ledger = Ledger(10)
    ledger.ready("p", 1)
    assert ledger.write_off(10) == [Record(0, "dropped")]
    assert (ledger.reached, set(ledger.unresolved)) == (10, {1})
    assert ledger.ready("late", 5) == [Acknowledge(5, "late")]


def test_an_absurd_number_is_ignored():
    ledger = Ledger(None)
    assert ledger.ready("p", 2**60) == []
    assert ledger.reached == 0


class World:
    """Roles around a ledger, joined by channels that delay, reorder and duplicate. A loss ends its session."""

    LANES, BUFFER, POISON = 2, 3, 5

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.slices = self.dice.choice([0, 1, 4, 12])
        self.outcomes, self.checkpoint = {}, (0, [])
        self.held = [{} for _ in range(self.LANES)]
        self.sessions = 0
        self.firsts, self.decided_in = [0], {}
        self.restart_selector()

    def restart_selector(self):
        self.ledger, self.pending, self.writing, self.mail = Ledger(self.slices, *self.checkpoint), {}, None, []
        self.ledger.firsts = list(self.firsts)
        self.producers, self.todo, self.workers = {}, {}, {}
        for lane in range(self.LANES):
            self.seat(lane)
        for _ in range(2):
            self.hire()

    def seat(self, lane):
        self.sessions += 1
        self.producers[lane] = self.sessions
        wanted = [*sorted(self.ledger.unresolved), *range(self.ledger.reached, self.slices)]
        self.todo[lane] = [n for n in wanted if n % self.LANES == lane and n not in self.held[lane]]
        self.mail += [(event, self.sessions, number) for number, event in self.held[lane].items()]

    def hire(self):
        self.sessions += 1
        self.workers[self.sessions] = set()
        self.act(self.ledger.worker_joined(self.sessions, 2))

    def change(self):
        """One call holds. The next begins an epoch there, or later for another partition's sake, or withdraws it."""
        if self.ledger.barrier is None:
            self.ledger.hold()
            return
        if self.dice.random() < 0.8:
            self.firsts.append(self.ledger.barrier + self.dice.choice([0, 0, 2]))
            self.ledger.firsts.append(self.firsts[-1])
        self.ledger.barrier = None
        for lane, held in enumerate(self.held):
            self.mail += [(event, self.producers[lane], number) for number, event in held.items()]
        self.act(self.ledger.deliver())

    def act(self, actions, epoch=None):
        for action in actions:
            if isinstance(action, Record):
                assert action.number not in {**self.outcomes, **self.pending, **(self.writing or [{}])[0]}
                self.pending[action.number] = action.fate
                self.decided_in[action.number] = self.epoch_of(action.number) if epoch is None else epoch
            elif isinstance(action, Acknowledge):
                assert action.number in self.outcomes
                self.mail.append(("acknowledged", action.producer, action.number))
            else:
                assert not any(action.number in out for out in self.workers.values())
                assert action.producer in self.producers.values()
                self.workers[action.worker].add(action.number)
                assert len(self.workers[action.worker]) <= 2
                assert action.epoch == self.epoch_of(action.number)
                answer = ("failed",) if action.number == self.POISON else ("processed", action.epoch)
                self.mail.append((answer[0], action.worker, action.number, *answer[1:]))

    def epoch_of(self, number):
        return bisect_right(self.firsts, number) - 1

    def offer(self):
        lane = self.dice.randrange(self.LANES)
        full = list(self.held[lane].values()).count("ready") >= self.BUFFER
        if self.todo[lane] and (not full or self.dice.random() < 0.2):
            number = self.todo[lane].pop(0)
            self.held[lane][number] = "dropped" if full else "ready"
            self.mail.append((self.held[lane][number], self.producers[lane], number))

    def carry(self):
        if not self.mail:
            return
        event, sender, number, *epoch = letter = self.mail.pop(self.dice.randrange(len(self.mail)))
        if event != "failed" and self.dice.random() < 0.15:
            self.mail.append(letter)
        if event == "acknowledged":
            if sender == self.producers[number % self.LANES]:
                self.held[number % self.LANES].pop(number, None)
        elif event == "processed" or sender in self.workers or sender in self.producers.values():
            self.workers.get(sender, set()).discard(number)
            self.act(getattr(self.ledger, event)(sender, number, *epoch), *epoch)

    def commit(self):
        if self.writing is None:
            self.writing, self.pending = (self.pending, (self.ledger.reached, list(self.ledger.unresolved))), {}
            return
        (fates, self.checkpoint), self.writing = self.writing, None
        self.outcomes |= fates
        if self.stormy and self.dice.random() < 0.05:
            self.restart_selector()
        else:
            self.act(self.ledger.committed(fates))

    def lose_worker(self):
        worker = self.dice.choice(list(self.workers))
        del self.workers[worker]
        self.ledger.worker_left(worker, died=self.dice.random() < 0.7)
        self.act(self.ledger.deliver())
        self.hire()

    def lose_producer(self):
        lane = self.dice.randrange(self.LANES)
        self.ledger.producer_left(self.producers[lane])
        if self.dice.random() < 0.5:
            self.held[lane].clear()
        self.seat(lane)

    def play(self):
        calm = [self.offer, self.carry, self.carry, self.commit]
        storm = [*calm * 5, self.lose_worker, self.lose_worker, self.lose_producer, self.restart_selector]
        storm += [self.change] * 2
        for step in range(5000):
            self.stormy = step < 150
            if not self.stormy and self.ledger.barrier is not None:
                self.change()
            self.dice.choice(storm if self.stormy else calm)()
            if self.ledger.done and not any(self.held):
                return
        pytest.fail("the run never ended")


def test_every_slice_has_one_outcome_and_one_epoch_in_any_order_of_loss_delay_duplication_and_death():
    fates, changed = Counter(), 0
    for seed in range(4000):
        world = World(seed)
        world.play()
        assert sorted(world.outcomes) == list(range(world.slices)), seed
        assert {n for n, fate in world.outcomes.items() if fate == "quarantined"} <= {World.POISON}, seed
        assert world.outcomes.get(World.POISON) != "processed", seed
        assert world.decided_in == {number: world.epoch_of(number) for number in world.outcomes}, seed
        fates.update(world.outcomes.values())
        changed += len(set(world.decided_in.values())) > 1
    assert changed > 1000
    assert min(fates[fate] for fate in ("processed", "dropped", "quarantined")) > 300
