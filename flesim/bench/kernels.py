"""The work inside a producer and a worker, called from Python on one core."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from flesim.analysis.targets import UNBOUNDED, Figure, at_least, at_most
from flesim.bench.harness import Workload, collisions_in, seconds, seconds_in_turns
from flesim.config import load_settings
from flesim.consumers.cbm.decays.finder import Finder
from flesim.consumers.cbm.events import events_of
from flesim.consumers.cbm.features import Features
from flesim.consumers.inference.model import load_model
from flesim.experiments import experiment_for
from flesim.experiments.cbm import Cbm
from flesim.experiments.cbm.models import IDENTIFIER
from flesim.models import model_path
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.field import Dipole
from flesim.stream.data.outcome import Processor
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.tracks import LONG_SLICE_TRACKS, SLICE_TRACKS
from flesim.stream.delivery.wire import decode_slice, encode_slice

SIZES = {"minbias": 12_000, "central": 3_000}
"""Collisions: some 130 MB of tracks, well beyond the caches."""


def _each(call: Callable[[TimeSlice], object], slices: list[TimeSlice]) -> None:
    for time_slice in slices:
        call(time_slice)


def simulation(workload: Workload) -> Iterator[Figure]:
    for preset, bounds in (("minbias", at_least(15_000)), ("central", UNBOUNDED), ("gluex", UNBOUNDED)):
        source = experiment_for(load_settings(preset, [f"seed={workload.seed}"])).source(None)
        numbers = range(workload.sized(20))
        made = sum(source.make(number).collisions for number in numbers)
        spent = seconds(lambda: [source.make(number).number for number in numbers], 3)  # noqa: B023
        yield Figure(f"fresh slices, {preset}", made / spent, bounds, unit="per CPU s")


def wire(workload: Workload) -> Iterator[Figure]:
    slices = workload.slices("minbias", SIZES["minbias"])
    encoded = [encode_slice(time_slice, 0) for time_slice in slices]
    gigabytes = sum(len(frame) for _, frames in encoded for frame in frames) / 1e9
    block = np.ones(int(gigabytes * 1e9), np.uint8)
    copying = f"a memory copy: {gigabytes / seconds(partial(np.copyto, block.copy(), block)):.1f}"
    rate = gigabytes / seconds(partial(_each, partial(encode_slice, number=0), slices))
    yield Figure("encoding", rate, unit="GB/s", beside=copying)
    rate = gigabytes / seconds(lambda: [decode_slice(*parts) for parts in encoded])
    yield Figure("decoding and checking", rate, unit="GB/s")
    yield Figure("a minimum-bias collision, with truth", gigabytes * 1e6 / collisions_in(slices), unit="kB")


def _finder_us(workload: Workload, preset: str, cuts: str, channels: tuple[str, ...]) -> float:
    slices, settings = workload.slices(preset, SIZES[preset]), workload.settings(preset, f"finder.cuts={cuts}").finder
    finder = Finder(settings, Dipole(), channels)
    built = [(time_slice.data["tracks"], events_of(time_slice, settings)) for time_slice in slices]
    return seconds(lambda: [finder.find(*events).skipped for events in built]) / collisions_in(slices) * 1e6


def finders(workload: Workload) -> Iterator[Figure]:
    """In the dipole, with the primary vertices fitted."""
    for preset in SIZES:
        for cuts in ("standard", "relaxed"):
            spent = _finder_us(workload, preset, cuts, ("lambda",))
            yield Figure(f"Λ, {preset}, {cuts} cuts", spent, unit="µs a collision")
    for name, channels in (("K⁰s", ("kshort",)), ("all seven channels", tuple(CHANNELS))):
        spent = _finder_us(workload, "minbias", "relaxed", channels)
        yield Figure(f"{name}, minbias, relaxed cuts", spent, unit="µs a collision")


def models(workload: Workload) -> Iterator[Figure]:
    time_slice, chain = workload.slices("central", SIZES["central"])[0], Cbm(workload.settings("central")).chain()
    found = chain.run(time_slice).candidates["lambda"]
    identifier = load_model(model_path(IDENTIFIER))
    features = Features(found | {"p": found["p_pos"], "tof_m2": found["tof_m2_pos"]}, "lambda", identifier)
    for name in ("default", "paper", "bdt", IDENTIFIER):
        model = load_model(model_path(name))
        for rows in (64, 4096):
            columns = {feature: np.resize(features[feature], rows) for feature in model.features}
            spent = seconds(partial(model.predict, columns), 51) / rows * 1e9
            yield Figure(f"{name}, batches of {rows}", spent, unit="ns a row")


def _processing_us(processor: Processor, slices: list[TimeSlice]) -> float:
    return seconds(partial(_each, processor.process, slices)) / collisions_in(slices) * 1e6


def _long_slices(workload: Workload) -> list[TimeSlice]:
    return workload.slices("minbias", SIZES["minbias"], f"slice_tracks={LONG_SLICE_TRACKS}")


def _storing_nothing(workload: Workload, preset: str) -> Cbm:
    return Cbm(workload.settings(preset, "store.mode=none"))


def menu_cost(workload: Workload) -> Figure:
    slices = _long_slices(workload)
    calls = [_storing_nothing(workload, preset).processor().process for preset in ("fles", "minbias")]
    menu, alone = np.median(seconds_in_turns([partial(_each, call, slices) for call in calls]), axis=1)
    cost = f"{menu / collisions_in(slices) * 1e6:.1f} µs a collision"
    return Figure("the fles menu over the Λ line alone", menu / alone, at_most(1.5), unit="×", beside=cost)


def _rotation_cost(workload: Workload) -> Figure:
    """Of the estimate without truth. It is less than the noise between calls, hence the many differences."""
    slices, experiment = _long_slices(workload), _storing_nothing(workload, "minbias")
    calls = experiment.chain().run, experiment.chain(rotate=True).run, experiment.processor().process
    plain, rotating, whole = seconds_in_turns([partial(_each, call, slices) for call in calls], 100)
    added, total = np.median([rotating - plain, whole], axis=1) / collisions_in(slices) * 1e6
    cost = f"{added:.2f} µs a collision, to {total - added:.2f}"
    return Figure("rotated pairs add", 100 * added / (total - added), at_most(5), unit="%", beside=cost)


def worker(workload: Workload) -> Iterator[Figure]:
    """A slice of a heavy load in, its outcome out: all that a worker does but the sockets."""
    slices, processor = _long_slices(workload), _storing_nothing(workload, "minbias").processor()
    whole = _processing_us(processor, slices)
    passes = [[processor.process(time_slice).stage_s for time_slice in slices] for _ in range(5)]
    for stage in processor.stages:
        spent = statistics.median(sum(stage_s[stage] for stage_s in one) for one in passes)
        yield Figure(f"minbias: {stage}", spent / collisions_in(slices) * 1e6, unit="µs a collision")
    yield Figure("minbias: all stages", whole, at_most(50), unit="µs a collision")
    yield _rotation_cost(workload)
    yield menu_cost(workload)
    for tracks in (SLICE_TRACKS // 10, SLICE_TRACKS, 10 * LONG_SLICE_TRACKS):
        other = workload.slices("minbias", SIZES["minbias"], f"slice_tracks={tracks}")
        yield Figure(f"minbias, slices of {tracks:,} tracks", _processing_us(processor, other), unit="µs a collision")
    gluex = experiment_for(load_settings("gluex", [f"seed={workload.seed}", "store.mode=none"]))
    particles = [gluex.source(None).make(number) for number in range(workload.sized(4))]
    yield Figure("gluex: all stages", _processing_us(gluex.processor(), particles), unit="µs a particle")
