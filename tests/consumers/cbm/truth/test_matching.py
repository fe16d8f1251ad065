import numpy as np
import pytest

from flesim.consumers.cbm.truth.collisions import TrueCollisions, follow
from flesim.consumers.cbm.truth.matching import label_cascades, label_pairs
from flesim.stream.data.channels import CHANNELS
from flesim.stream.data.truth import FATES, LABELS


def test_pairs_are_labelled_by_their_mother():
    pdg, mother, mother_pdg = np.array(
        [
            (2212, 7, 3122),
            (-211, 7, 3122),
            (211, 8, 310),
            (-211, 8, 310),
            (2212, -1, 0),
            (-211, -1, 0),
            (-211, 9, 3122),
            (211, 10, -3122),
            (-2212, 10, -3122),
            (211, 9, 3122),
        ]
    ).T
    pairs = {
        (0, 1): "signal",
        (2, 3): "physical",
        (4, 5): "ghost",  # two primaries share no mother
        (0, 6): "ghost",  # of two different Λ
        (7, 8): "physical",  # an anti-Λ
        (9, 6): "physical",  # a Λ that met a nucleus
    }
    candidates = dict(zip(("track_pos", "track_neg"), np.array(list(pairs)).T, strict=True))
    labels = label_pairs(candidates, CHANNELS["lambda"], pdg, mother, mother_pdg)
    assert [LABELS[label] for label in labels] == list(pairs.values())


@pytest.mark.parametrize(("channel", "whole"), [("xi", "signal"), ("omega", "physical")])
def test_a_cascade_needs_its_own_lambda(channel, whole):
    pdg, mother_row = np.array([(3312, -1), (3122, 0), (3122, -1)]).T
    decay = np.array([1, 1, 0, 2, 2, -1])
    triples = {(0, 1, 2): whole, (3, 4, 2): "ghost", (0, 1, 5): "ghost", (3, 4, 5): "ghost", (0, 4, 2): "ghost"}
    candidates = dict(zip(("track_pos", "track_neg", "track_bachelor"), np.array(list(triples)).T, strict=True))
    labels = label_cascades(candidates, CHANNELS[channel], decay, mother_row, pdg)
    assert [LABELS[label] for label in labels] == list(triples.values())


def test_each_collision_meets_one_fate_and_weighs_on_its_events():
    overlap, alone, merged, split, rest, unresolved = [0, 0], [1, 1, 1], [2, 3, 2, 3], [4, 4, 4], [4], [6, 6]
    events = [alone, merged, split, rest, unresolved]
    owners = np.array([*overlap, *(owner for event in events for owner in event)], np.int32)
    offsets = np.cumsum([len(overlap), *map(len, events)])
    collisions = TrueCollisions(
        x=np.arange(7, dtype=np.float32),
        y=np.zeros(7, np.float32),
        tracks=np.bincount(owners).astype(np.int32),
        weight=np.array([9, 1, 2, 3, 0.5, 9, 1.0]),
        in_core=np.arange(7) > 0,
    )
    vertices = np.zeros((5, 2, 6), np.float32)
    vertices[:, :, 0] = [(1, 0), (3, 2), (4, 0), (0, 0), (5.5, 6)]
    fates, weights = follow(collisions, owners, offsets, vertices, np.array([1, 2, 1, 0, 1], np.int32))
    assert dict(zip(FATES, fates.tolist(), strict=True)) == {"alone": 1, "merged": 2, "split": 1, "missed": 2}
    assert weights.tolist() == [1, 6, 0.5, 0.5, 1]
