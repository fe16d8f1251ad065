import math

import pytest

from flesim.producers.buffer import SliceEncoder
from flesim.producers.cbm.plan import BeamPlan
from flesim.producers.cbm.settings import SimulationSettings
from flesim.producers.gluex.plan import GunPlan, GunSettings
from flesim.producers.replay import ReplayPlan, Share
from flesim.producers.role import orders, schedule_origin
from flesim.producers.settings import PartitionSettings
from flesim.stream.delivery import protocol, wire
from flesim.stream.delivery.pacing import LoadSettings, Pacing
from flesim.stream.errors import BadInput
from tests.support.delivery_experiment import Counting, CountingSettings

EXPERIMENT = Counting(CountingSettings(per_slice=10))
WHOLE = PartitionSettings()


@pytest.mark.parametrize("events", [0, 1, 10, 34, 35, 36, 70, 93, 100])
def test_a_replay_offers_exactly_the_collisions_asked_for_and_no_identity_twice(events):
    share = Share(ReplayPlan(EXPERIMENT.plan, 35, events), WHOLE)
    supply = SliceEncoder(share, EXPERIMENT.source, events, 0, 1e6)
    slices = [wire.decode_slice(*supply.make(number)) for number in range(share.slices)]
    assert [one.collisions for one in slices] == [share.collisions(number) for number in range(share.slices)]
    identities = {event + one.shift for one in slices for event in one.data["tracks"]["event"].to_pylist()}
    assert sum(one.collisions for one in slices) == len(identities) == events


def test_a_replayed_slice_reuses_the_frames_of_its_entry():
    supply = SliceEncoder(Share(ReplayPlan(EXPERIMENT.plan, 35, None), WHOLE), EXPERIMENT.source, None, 0, 1e6)
    assert supply.make(9).frames[0] is supply.make(1).frames[0]
    assert (supply.make(9).message.stream_number, supply.make(9).message.shift) == (9, 2 * 10**9)


def test_partitions_divide_the_slices_and_count_each_entry_as_distinct_in_one():
    plan = ReplayPlan(EXPERIMENT.plan, 35, 333)
    shares = [Share(plan, PartitionSettings(index=index, count=3)) for index in range(3)]
    numbers = [share.stream_number(number) for share in shares for number in range(share.slices)]
    assert sorted(numbers) == list(range(plan.slices))
    originals = [{share.original(number) for number in range(share.slices)} - {None} for share in shares]
    assert originals == [{0, 3}, {1}, {2}]


@pytest.mark.parametrize("events", [None, 5030])
@pytest.mark.parametrize("partition", [WHOLE, PartitionSettings(index=1, count=3)])
@pytest.mark.parametrize(
    "plan_of",
    [
        EXPERIMENT.plan,
        lambda events: BeamPlan(SimulationSettings(), 1, events, tracks=5000),
        lambda events: GunPlan(GunSettings(slice_particles=70), events),
        lambda events: ReplayPlan(EXPERIMENT.plan, 35, events),
    ],
)
def test_a_stretch_of_slices_is_counted_as_one_by_one(plan_of, partition, events):
    share = Share(plan_of(events), partition)
    for first, most in [(0, 0), (0, 333), (4, 1000.5), *([(2, math.inf)] if events else [])]:
        stop, collisions = share.stretch(first, most)
        assert collisions == sum(map(share.collisions, range(first, stop))) <= most
        assert stop == share.slices or collisions + share.collisions(stop) > most


def test_padding_adds_its_bytes_for_each_collision():
    share = Share(EXPERIMENT.plan(10), WHOLE)
    plain, padded = (SliceEncoder(share, EXPERIMENT.source, 10, padding, 1e6).make(0) for padding in (0, 250e3))
    assert padded.size - plain.size == 2_500_000
    assert wire.decode_slice(*padded) == wire.decode_slice(*plain)


def test_a_slice_past_the_frame_limit_is_refused_by_name():
    with pytest.raises(BadInput, match=r"slice 0 .* delivery\.max_frame"):
        SliceEncoder(Share(EXPERIMENT.plan(10), WHOLE), EXPERIMENT.source, 10, 0, 100)


def test_a_resumed_lane_makes_its_gaps_first_and_owes_nothing_for_the_downtime():
    share, pacing = Share(EXPERIMENT.plan(95), WHOLE), Pacing(LoadSettings(rate=10), 1, 10)
    load = {"load": {"rate": 10}, "before": 0, "events": 95, "paused": False}
    start = protocol.Start(
        lane=1, lanes=2, unresolved=[3], reached=6, collisions=60, origin=60, clock_s=0.5, limit=99, **load
    )
    origin = schedule_origin(start, share, pacing, now=1000.5)
    assert [(order.number, order.due) for order in orders(start, share, pacing, origin)] == [
        (3, None),
        (7, 1002.0),
        (9, 1003.5),
    ]
