import numpy as np
import pytest

from flesim.producers.generators import unigen
from flesim.producers.generators.file import GeneratorFile
from flesim.producers.generators.settings import GeneratorSettings
from flesim.stream.errors import BadInput, Implausible
from flesim.stream.io.formats import is_table
from flesim.stream.io.tables import read_table
from tests.support.cbm_files import write_unigen
from tests.support.files_samples import Y_CM, lab_collisions

COLLISIONS = lab_collisions(5)
PARTICLES = sum(map(len, COLLISIONS))
UNSET = GeneratorSettings()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "urqmd.root"


def assert_holds(file, collisions, start=0):
    read = file.read(start, len(file))
    expected = np.array([(kind[0], *p) for one in collisions[start:] for kind, *p in one]).T
    assert np.diff(read.offsets).tolist() == [len(one) for one in collisions[start:]]
    np.testing.assert_allclose([read.pdg, read.px, read.py, read.pz], expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("target_rapidity", [-Y_CM, 0])
def test_collisions_come_in_the_laboratory_s_frame_from_any_block(path, monkeypatch, target_rapidity):
    monkeypatch.setattr(unigen, "BLOCK_PARTICLES", 20)
    collisions = [[], *COLLISIONS, []]
    write_unigen(path, collisions, target_rapidity)
    file = GeneratorFile(path, UNSET)
    assert not is_table(path) and file.beam_momentum == pytest.approx(12)
    assert_holds(file, collisions, 4)
    assert_holds(file, collisions)
    with pytest.raises(BadInput, match="holds generated particles"):
        read_table(path)


def test_a_file_without_its_run_needs_the_frame_named(path):
    write_unigen(path, COLLISIONS, run=False)
    with pytest.raises(BadInput, match="does not state its frame"):
        GeneratorFile(path, UNSET)
    assert_holds(GeneratorFile(path, GeneratorSettings(frame="cm", beam_momentum=12)), COLLISIONS)


def test_only_a_collision_s_last_step_counts_even_if_the_steps_pile_up(path):
    first, second, third, fourth, fifth = COLLISIONS
    entries = [first, first + second, third, fourth, fifth]
    index = [row for one in (first, first, second, third, fourth, fifth) for row in range(len(one))]
    write_unigen(path, entries, fEventNr=[1, 1, 2, 2, 2], fStepNr=[0, 1, 0, 1, 0], fIndex=index)
    assert_holds(GeneratorFile(path, UNSET), [second, fourth, fifth])


def last_is(value, others):
    return [*[others] * (PARTICLES - 1), value]


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"fPx": last_is(np.nan, 0)}, r"entry 4, particle 15 .* not finite"),
        ({"fPdg": last_is(0, 211)}, "entry 4: flesim knows no decay .* code 0"),
        ({"fDecay": 1, "fParent": last_is(0, -1)}, "entry 4: it holds decayed particles"),
        ({"fNpa": [1, 1, 10**9, 1, 1]}, "entry 2: over 5,000,000 particles"),
    ],
)
def test_a_fault_is_named_by_its_entry(path, changes, fault):
    write_unigen(path, COLLISIONS, **changes)
    with pytest.raises(BadInput, match=fault):
        GeneratorFile(path, UNSET)


def test_weighted_particles_and_a_truncated_file_are_refused(path):
    write_unigen(path, COLLISIONS, fWeight=last_is(0.5, 1))
    with pytest.raises(Implausible, match=r"first weighs 1, and number 4 .* 0\.5"):
        GeneratorFile(path, UNSET).check()
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(BadInput, match="truncated or damaged"):
        GeneratorFile(path, UNSET)
