"""The work inside a producer and a worker, called from Python on one core."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from flesim.bench.harness import Figure, Workload, collisions_in, seconds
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
    for preset, least in (("minbias", 15_000), ("central", None), ("gluex", None)):
        source = experiment_for(load_settings(preset, [f"seed={workload.seed}"])).source(None)
        numbers = range(workload.sized(20))
        made = sum(source.make(number).collisions for number in numbers)
        spent = seconds(lambda: [source.make(number).number for number in numbers], 3)  # noqa: B023
        yield Figure(f"fresh slices, {preset}", made / spent, "per CPU s", least)


def wire(workload: Workload) -> Iterator[Figure]:
    slices = workload.slices("minbias", SIZES["minbias"])
    encoded = [encode_slice(time_slice, 0) for time_slice in slices]
    gigabytes = sum(len(frame) for _, frames in encoded for frame in frames) / 1e9
    block = np.ones(int(gigabytes * 1e9), np.uint8)
    copying = f"a memory copy: {gigabytes / seconds(partial(np.copyto, block.copy(), block)):.1f}"
    yield Figure(
        "encoding", gigabytes / seconds(partial(_each, partial(encode_slice, number=0), slices)), "GB/s", beside=copying
    )
    yield Figure(
        "decoding and checking", gigabytes / seconds(lambda: [decode_slice(*parts) for parts in encoded]), "GB/s"
    )
    yield Figure("a minimum-bias collision, with truth", gigabytes * 1e6 / collisions_in(slices), "kB")


def _finder_us(workload: Workload, preset: str, cuts: str, channels: tuple[str, ...]) -> float:
    slices, settings = workload.slices(preset, SIZES[preset]), workload.settings(preset, f"finder.cuts={cuts}").finder
    finder = Finder(settings, Dipole(), channels)
    built = [(time_slice.data["tracks"], events_of(time_slice, settings)) for time_slice in slices]
    return seconds(lambda: [finder.find(*events).skipped for events in built]) / collisions_in(slices) * 1e6


def finders(workload: Workload) -> Iterator[Figure]:
    """In the dipole, with the primary vertices fitted."""
    for preset in SIZES:
        for cuts in ("standard", "relaxed"):
            yield Figure(f"Λ, {preset}, {cuts} cuts", _finder_us(workload, preset, cuts, ("lambda",)), "µs a collision")
    for name, channels in (("K⁰s", ("kshort",)), ("all seven channels", tuple(CHANNELS))):
        yield Figure(
            f"{name}, minbias, relaxed cuts", _finder_us(workload, "minbias", "relaxed", channels), "µs a collision"
        )


def models(workload: Workload) -> Iterator[Figure]:
    time_slice, chain = workload.slices("central", SIZES["central"])[0], Cbm(workload.settings("central")).chain()
    found = chain.run(time_slice).candidates["lambda"]
    identifier = load_model(model_path(IDENTIFIER))
    features = Features(found | {"p": found["p_pos"], "tof_m2": found["tof_m2_pos"]}, "lambda", identifier)
    for name in ("default", "paper", "bdt", IDENTIFIER):
        model = load_model(model_path(name))
        for rows in (64, 4096):
            columns = {feature: np.resize(features[feature], rows) for feature in model.features}
            yield Figure(
                f"{name}, batches of {rows}", seconds(partial(model.predict, columns), 51) / rows * 1e9, "ns a row"
            )


def _processing_us(processor: Processor, slices: list[TimeSlice]) -> float:
    return seconds(partial(_each, processor.process, slices)) / collisions_in(slices) * 1e6


def worker(workload: Workload) -> Iterator[Figure]:
    """A slice of a heavy load in, its outcome out: all that a worker does but the sockets."""
    slices = workload.slices("minbias", SIZES["minbias"], f"slice_tracks={LONG_SLICE_TRACKS}")
    processor = Cbm(workload.settings("minbias", "store.mode=none")).processor()
    whole = _processing_us(processor, slices)
    passes = [[processor.process(time_slice).stage_s for time_slice in slices] for _ in range(5)]
    for stage in processor.stages:
        spent = statistics.median(sum(stage_s[stage] for stage_s in one) for one in passes)
        yield Figure(f"minbias: {stage}", spent / collisions_in(slices) * 1e6, "µs a collision")
    yield Figure("minbias: all stages", whole, "µs a collision", most=50)
    for tracks in (SLICE_TRACKS // 10, SLICE_TRACKS, 10 * LONG_SLICE_TRACKS):
        other = workload.slices("minbias", SIZES["minbias"], f"slice_tracks={tracks}")
        yield Figure(f"minbias, slices of {tracks:,} tracks", _processing_us(processor, other), "µs a collision")
    menu = _processing_us(Cbm(workload.settings("fles", "store.mode=none")).processor(), slices)
    yield Figure(
        "the fles menu over the Λ line alone", menu / whole, "×", most=1.5, beside=f"{menu:.1f} µs a collision"
    )
    gluex = experiment_for(load_settings("gluex", [f"seed={workload.seed}", "store.mode=none"]))
    particles = [gluex.source(None).make(number) for number in range(workload.sized(4))]
    yield Figure("gluex: all stages", _processing_us(gluex.processor(), particles), "µs a particle")
