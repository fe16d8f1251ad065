from dataclasses import replace

import numpy as np

from flesim.config import load_settings
from flesim.consumers.cbm.chain import Chain
from flesim.consumers.cbm.events import events_of
from flesim.experiments.cbm import Cbm
from flesim.stream.data.timeslice import TimeSlice
from flesim.stream.data.tracks import TrackEvents


class Unpacking:
    takes, laps, is_warm = TimeSlice, ("unpacking",), False

    def warm_up(self):
        self.is_warm = True

    def run(self, time_slice, times):
        assert not time_slice.truth
        times.lap("unpacking")
        return replace(time_slice, data={"tracks": time_slice.data["packed"]})


def test_a_stage_in_front_is_run_and_timed_sees_no_truth_and_is_skipped_by_data_that_have_passed_it():
    experiment, front = Cbm(load_settings("minbias")), Unpacking()
    plain, time_slice = experiment.chain(), experiment.source(200).make(0)
    longer = Chain(plain.finder, plain.scoring, [front])
    longer.warm_up()
    tracks, expected = time_slice.data["tracks"], plain.run(time_slice).candidates["lambda"]["score"]
    packed = longer.run(replace(time_slice, data={"packed": tracks}))
    built = longer.run(TrackEvents(tracks, events_of(time_slice, plain.finder.settings)))
    assert front.is_warm and time_slice.truth and len(expected) > 100
    assert tuple(packed.times) == longer.laps == ("unpacking", "events", "vertices", "pairs", "fit", "model")
    assert tuple(built.times) == longer.laps[2:]
    for found in (packed, built):
        np.testing.assert_array_equal(found.candidates["lambda"]["score"], expected)
