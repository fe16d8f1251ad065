"""The check of a file's units, frame and beam: it refuses what is wrong, and nothing that is good."""

import math
import re

import numpy as np
import pytest

from flesim.producers.cbm.generated import species_of
from flesim.producers.generators.file import GeneratorFile
from flesim.producers.generators.settings import GeneratorSettings
from flesim.stream.errors import BadInput, Implausible
from tests.support.files_samples import NUCLEON, SPECIES, Y_CM, nuclear_collisions, oscar_text, urqmd_text, write_hepmc
from tests.support.sim_collisions import momentum, simulate

GOLD = nuclear_collisions(3)
SYSTEMS = [(197, 197), (58, 58), (12, 12), (1, 1), (1, 197), (12, 197), (197, 12), (1, 12)]
SELECTIONS = {
    "all": lambda pdg, rapidity, angle: True,
    "charged": lambda pdg, rapidity, angle: pdg != 2112,
    "pions": lambda pdg, rapidity, angle: abs(pdg) == 211,
    "nucleons": lambda pdg, rapidity, angle: pdg > 2000,
    "mid-rapidity": lambda pdg, rapidity, angle: abs(rapidity) < 0.5,
    "forward": lambda pdg, rapidity, angle: rapidity > 0,
    "acceptance": lambda pdg, rapidity, angle: 2.5 < angle < 25,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "collisions"


def check(path, frame=None, beam=None):
    GeneratorFile(path, GeneratorSettings(frame=frame, beam_momentum=beam)).check()


def write(path, kind, collisions, rapidity):
    if kind.startswith("hepmc"):
        write_hepmc(path, collisions, rapidity, beams=kind == "hepmc")
    else:
        path.write_text({"oscar": oscar_text, "urqmd": urqmd_text}[kind](collisions, rapidity))


def suggested_beam(refusal):
    return float(re.search(r"(?:about|states a beam of) ([\d.]+) GeV/c", str(refusal.value))[1])


def selected(collisions, keeps, y_cm):
    def kept(species, px, py, pz):
        rapidity = math.asinh(pz / math.hypot(species[1], px, py)) - y_cm
        return keeps(species[0], rapidity, math.degrees(math.atan2(math.hypot(px, py), pz)))

    return [[particle for particle in collision if kept(*particle)] for collision in collisions]


@pytest.mark.parametrize("seed", range(6))
def test_no_good_file_is_refused(path, seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        nuclei, beam = SYSTEMS[rng.integers(len(SYSTEMS))], rng.choice([2, 3.3, 6, 12, 12, 30])
        count, share = rng.choice([1, 1, 2, 5, 3000 // (100 + sum(nuclei))]), rng.choice([0.01, 0.1, 0.5, 1])
        collisions = nuclear_collisions(count, nuclei, beam, share, *(rng.random(2) < 0.6), seed=rng.integers(10**6))
        y_cm, frame = math.asinh(beam / NUCLEON) / 2, rng.choice(["cm", "lab"])
        collisions = selected(collisions, SELECTIONS[rng.choice(["all"] * 6 + list(SELECTIONS))], y_cm)
        if any(collisions):
            path.write_text(oscar_text(collisions, y_cm if frame == "cm" else 0))
            check(path, frame, beam)


def simulated(beam, count=12):
    made = simulate(count, beam={"momentum_gev": beam}).particles
    collisions = [[] for _ in range(count)]
    for row, p in zip(np.flatnonzero(made.mother < 0), momentum(made)[made.mother < 0], strict=True):
        collisions[made.collision[row]].append(((made.pdg[row], species_of(made.pdg[row]).mass, 0), *p))
    return collisions


@pytest.mark.parametrize("beam", [3, 12, 50])
def test_the_simulations_own_collisions_are_good_and_show_a_wrong_frame(path, beam):
    collisions = simulated(beam)
    for frame, other, rapidity in (("cm", "lab", math.asinh(beam / NUCLEON) / 2), ("lab", "cm", 0)):
        path.write_text(oscar_text(collisions, rapidity))
        check(path, frame, beam)
        with pytest.raises(Implausible, match=f"generator.frame={frame}"):
            check(path, other, beam)


@pytest.mark.parametrize("kind", ["oscar", "urqmd", "hepmc", "hepmc without beams"])
@pytest.mark.parametrize(("frame", "beam"), [("lab", None), ("cm", 4.93), ("cm", 30), ("cm", 12_000)])
def test_wrong_settings_for_the_centre_of_mass_are_refused_with_the_right_beam(path, kind, frame, beam):
    write(path, kind, GOLD, Y_CM)
    check(path, "cm", 12)
    with pytest.raises(Implausible, match="check_input=false") as refusal:
        check(path, frame, beam)
    assert suggested_beam(refusal) == pytest.approx(12, rel=0.05)


@pytest.mark.parametrize(
    ("beam", "given", "meaning"),
    [(12, 4.934, "√s_NN in GeV, that is 12"), (2.78, 2, "kinetic energy in AGeV, that is 2.78"), (12, 12e3, "MeV/c")],
)
def test_another_quantity_given_as_the_beam_momentum_is_named(path, beam, given, meaning):
    path.write_text(oscar_text(nuclear_collisions(2, beam=beam), math.asinh(beam / NUCLEON) / 2))
    with pytest.raises(Implausible, match=meaning):
        check(path, "cm", given)


@pytest.mark.parametrize("nuclei", [(197, 197), (12, 197), (1, 197), (197, 12)])
@pytest.mark.parametrize(("spectators", "whole"), [(True, True), (False, True), (False, False)])
def test_wrong_frames_are_refused_for_any_nuclei(path, nuclei, spectators, whole):
    count = {197: 3, 12: 20, 1: 20 if spectators else 300}[min(nuclei)]
    collisions = nuclear_collisions(count, nuclei, share=1, spectators=spectators, whole=whole)
    path.write_text(oscar_text(collisions, Y_CM))
    for wrong in (("lab", None), ("cm", 4.93)):
        with pytest.raises(Implausible) as refusal:
            check(path, *wrong)
        assert suggested_beam(refusal) == pytest.approx(12, rel=0.2)
    if spectators or nuclei[0] > 1:  # a proton's bare fireball is the same as an inverse one in the centre of mass
        path.write_text(oscar_text(collisions, 0))
        with pytest.raises(Implausible, match=r"suggest the laboratory: generator\.frame=lab"):
            check(path, "cm", 12)


def test_a_proton_beam_in_the_laboratory_shows_without_spectators(path):
    """Seven knocked-out nucleons have the energy per baryon of the centre of mass."""
    rng = np.random.default_rng(0)
    nucleons = [[(SPECIES[row % 2], *rng.normal((0, 0, 0.4), 0.35)) for row in range(7)] for _ in range(60)]
    pions = [[(SPECIES[2], *rng.normal((0, 0, 1.2), (0.3, 0.3, 0.9))) for _ in range(6)] for _ in range(60)]
    path.write_text(oscar_text([one + other for one, other in zip(nucleons, pions, strict=True)], 0))
    check(path, "lab")
    with pytest.raises(Implausible, match=r"leave the baryons behind.*generator\.frame=lab"):
        check(path, "cm", 12)


@pytest.mark.parametrize("frame", ["lab", "cm"])
def test_a_beam_along_minus_z_is_named(path, frame):
    path.write_text(oscar_text([[(one, px, -py, -pz) for one, px, py, pz in each] for each in GOLD], 0))
    with pytest.raises(Implausible, match="beam along −z"):
        check(path, frame, 12)


def test_momenta_in_other_units_are_named(path):
    in_mev = [[((one[0], 1000 * one[1], *one[2:]), *(1000 * np.array(p))) for one, *p in GOLD[0]]]
    for kind in ("oscar", "urqmd", "hepmc"):
        write(path, kind, in_mev, Y_CM)
        with pytest.raises(Implausible, match="momenta are in MeV"):
            check(path, "cm", 12)
    write(path, "hepmc", GOLD[:1], Y_CM)
    path.write_text(path.read_text().replace("U GEV", "U MEV"))
    with pytest.raises(Implausible, match="momenta are in GeV"):
        check(path)


def test_a_header_that_the_particles_contradict_is_refused_and_may_be_corrected(path):
    betas = re.compile(r"transformation betas.*")
    path.write_text(betas.sub(betas.search(urqmd_text(GOLD, 0))[0], urqmd_text(GOLD, Y_CM)))
    with pytest.raises(Implausible, match="cannot be in the frame that it states"):
        check(path)
    check(path, "cm", 12)


def test_the_question_for_the_frame_says_what_the_particles_suggest(path):
    path.write_text(oscar_text(GOLD))
    with pytest.raises(BadInput, match="does not state its frame") as refusal:
        check(path)
    assert suggested_beam(refusal) == pytest.approx(12, rel=0.05)


def test_smashs_slow_collisions_are_in_the_centre_of_mass(reference_data):
    path = reference_data / "smash_particle_lists.oscar"
    for beam in (0.72, 0.82):
        check(path, "cm", beam)
    for wrong in (("lab", None), ("cm", 2.0)):
        with pytest.raises(Implausible, match=r"centre of mass of a beam of about 0\.8"):
            check(path, *wrong)
    with pytest.warns(UserWarning, match=r"centre of mass of a beam of about 0\.8"):  # they hold nucleons alone
        check(path, "cm", 12)


def test_root_s_as_the_beam_momentum_shows_in_the_simulations_own_collisions(path):
    path.write_text(oscar_text(simulated(12), Y_CM))
    with pytest.raises(Implausible, match="√s_NN in GeV, that is 12"):
        check(path, "cm", 4.934)
