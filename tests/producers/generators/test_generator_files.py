import io
import re
import warnings

import numpy as np
import pytest

from flesim.producers.generators import file as generator_file
from flesim.producers.generators import text as text_file
from flesim.producers.generators.file import GeneratorFile
from flesim.producers.generators.settings import GeneratorSettings
from flesim.stream.errors import BadInput, Implausible
from flesim.stream.io.formats import is_table
from tests.support.files_samples import COMPRESSORS, Y_CM, damaged, lab_collisions, oscar_text, urqmd_text, write_hepmc

COLLISIONS = lab_collisions()
UNSET, LAB, CM = GeneratorSettings(), GeneratorSettings(frame="lab"), GeneratorSettings(frame="cm", beam_momentum=12)
ITYP_4 = {27: 41, -27: -41, 40: 54, 49: 63}
FORMATS = ["urqmd", "oscar", "hepmc"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "collisions"


def sample(kind, path):
    if kind == "hepmc":
        write_hepmc(path, COLLISIONS)
        return path.read_text()
    return {"urqmd": urqmd_text, "oscar": oscar_text}[kind](COLLISIONS)


def read_all(path, settings=CM):
    file = GeneratorFile(path, settings)
    return file.read(0, len(file))


def assert_holds(read, collisions=COLLISIONS):
    particles = [particle for collision in collisions for particle in collision]
    assert np.diff(read.offsets).tolist() == [len(collision) for collision in collisions]
    assert read.pdg.tolist() == [species[0] for species, *_ in particles]
    np.testing.assert_allclose(np.transpose([read.px, read.py, read.pz]), [p for _, *p in particles], rtol=1e-4)


@pytest.mark.parametrize("rapidity", [Y_CM, 0, 2 * Y_CM], ids=["cm", "target", "projectile"])
@pytest.mark.parametrize("times", [(200,), (100, 200)])
def test_urqmd_gives_its_last_snapshot_in_the_laboratory(path, rapidity, times):
    path.write_text(urqmd_text(COLLISIONS, rapidity, times))
    assert not is_table(path)
    assert_holds(read_all(path, UNSET))
    assert GeneratorFile(path, UNSET).beam_momentum == pytest.approx(12, rel=1e-4)


def test_urqmd_in_double_precision_with_uncounted_spectators(path):
    lines = re.sub(r"(\d)E([-+]\d\d)", r"\1D\2", urqmd_text(COLLISIONS[:1])).splitlines()
    lines[14] = f"{len(COLLISIONS[0]) - 1} 200"
    lines[16] = lines[16][:-18] + "       -1   -1   0"
    path.write_text("\n".join(lines))
    assert_holds(read_all(path), COLLISIONS[:1])


@pytest.mark.parametrize("again_in_the_snapshot", [False, True])
@pytest.mark.parametrize("times", [(200,), (100, 200)])
def test_urqmds_spectators_after_the_header_count_once(path, again_in_the_snapshot, times):
    text = ""
    for collision in COLLISIONS:
        lines = urqmd_text([collision], times=times).splitlines()
        final = len(lines) - len(collision)
        spectators = [line[:-18] for line in lines[final : final + 2]]
        lines[final - 2] = f"{len(collision) - 2} 200"
        lines[final : final + 2] = [f"{line} -1 -1 0" for line in spectators] * again_in_the_snapshot
        lines[14:14] = [f"{line} 0 0 0" for line in spectators]
        text += "\n".join(lines) + "\n"
    path.write_text(text)
    assert_holds(read_all(path, UNSET))


def test_urqmds_untouched_nucleons_get_the_energy_of_their_momentum(path):
    lines = urqmd_text(COLLISIONS[:1]).splitlines()
    lines[16] = f"{lines[16][:64]} 0.1 {lines[16][80:-18]} 0 0 0"
    path.write_text("\n".join(lines))
    assert_holds(read_all(path, UNSET), COLLISIONS[:1])


def test_urqmd_4_numbers_the_hyperons_otherwise(path):
    renumbered = [[((*one[:3], ITYP_4.get(one[3], one[3]), one[4]), *p) for one, *p in each] for each in COLLISIONS]
    path.write_text(urqmd_text(renumbered).replace("30400", "40000"))
    assert_holds(read_all(path, UNSET))
    path.write_text(urqmd_text(renumbered))
    with pytest.raises(BadInput, match="a Λ has the ityp of Σ"):
        read_all(path, UNSET)


def with_stranger(pdg, ityp=0):
    return [COLLISIONS[0], [*COLLISIONS[1], ((pdg, 3.0, 0, ityp, 0), 0.1, 0.2, 5)], COLLISIONS[2]]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (urqmd_text(with_stranger(0, ityp=33)), "UrQMD's species of ityp 33"),
        (urqmd_text(with_stranger(0, ityp=135)), "PDG code 443"),
        (oscar_text(with_stranger(12212)), "PDG code 12212"),
        (oscar_text(with_stranger(81)), "PDG code 81"),
        (oscar_text(with_stranger(-1010020050)), "hypernucleus with Z = 2 and A = 5"),
        (oscar_text(with_stranger(1000040080)), "unbound nucleus with Z = 4 and A = 8"),
        (oscar_text(with_stranger(1000000020)), "unbound nucleus with Z = 0 and A = 2"),
        (oscar_text(with_stranger(1000060121)), "excited nucleus with Z = 6 and A = 12"),
    ],
    ids=lambda text: text[:30],
)
def test_a_particle_that_cannot_be_decayed_is_refused_by_name_or_left_out_on_request(path, text, name):
    path.write_text(text)
    with pytest.raises(BadInput, match=f"line .*{name}.*leave_out_unknown"):
        read_all(path)
    with pytest.warns(UserWarning, match=name):
        assert_holds(read_all(path, CM.model_copy(update={"leave_out_unknown": True})))


@pytest.mark.parametrize(
    ("written", "meant"),
    [(1000010010, 2212), (-1000000010, -2112), (1010000010, 3122), (1000791970, 1000791970), (12, 12), (3124, 3124)],
)
def test_particles_with_one_plain_meaning_are_taken(path, written, meant):
    path.write_text(oscar_text(with_stranger(written)))
    assert_holds(read_all(path), with_stranger(meant))


@pytest.mark.parametrize("extended", [False, True])
@pytest.mark.parametrize(("rapidity", "settings"), [(Y_CM, CM), (0, LAB)])
def test_oscar_gives_its_final_state_in_the_laboratory(path, extended, rapidity, settings):
    path.write_text(oscar_text(COLLISIONS, rapidity, extended))
    assert_holds(read_all(path, settings))


def test_an_oscar_collision_may_have_no_particles(path):
    collisions = [[], *COLLISIONS]
    path.write_text(oscar_text(collisions).replace("# event 0 out 0\n", ""))
    assert_holds(read_all(path), collisions)


@pytest.mark.parametrize("word", ["end", "out"])
def test_oscar_may_name_the_ensemble_on_some_lines_only(path, word):
    path.write_text(oscar_text(COLLISIONS, extended=True).replace(f" ensemble 0 {word}", f" {word}"))
    assert_holds(read_all(path))


def ensembles(*markers):
    """Ensemble k holds the k-th of the collisions."""
    lines = oscar_text([]).splitlines()
    for word, ensemble in markers:
        label = "# event 0" if ensemble is None else f"# event 0 ensemble {ensemble}"
        particles = [] if word == "end" else oscar_text([COLLISIONS[ensemble]]).splitlines()[3:-1]
        lines += [f"{label} {word} {len(particles)}", *particles]
    return "\n".join(lines)


def test_each_ensemble_is_a_collision(path):
    path.write_text(
        ensembles(("in", 0), ("in", 1), ("out", 0), ("out", 1), ("out", 0), ("end", 0), ("out", 1), ("end", 1))
    )
    assert_holds(read_all(path), COLLISIONS[:2])


@pytest.mark.parametrize(
    ("markers", "cause"),
    [
        ([("out", 0), ("out", 1), ("end", None)], "its own line"),
        ([("out", 0), ("out", 1), ("end", 0), ("end", 1)], "its own line"),
        ([("in", 0), ("end", 0)], "without its final state"),
        ([("end", 0), ("end", 1)], "holds no particles"),
    ],
)
def test_blocks_that_would_lose_particles_are_refused(path, markers, cause):
    path.write_text(ensembles(*markers))
    with pytest.raises(BadInput, match=cause):
        read_all(path)


@pytest.mark.parametrize("settings", [UNSET, GeneratorSettings(frame="cm"), GeneratorSettings(beam_momentum=12)])
def test_a_frame_that_the_file_does_not_state_is_asked_for(path, settings):
    path.write_text(oscar_text(COLLISIONS))
    with pytest.raises(BadInput, match=r"generator\.frame=cm --set generator\.beam_momentum"):
        GeneratorFile(path, settings)


def test_a_file_written_by_smash(reference_data):
    path = reference_data / "smash_particle_lists.oscar"
    read, rows = read_all(path, LAB), np.loadtxt(path)
    assert np.diff(read.offsets).tolist() == [32] * 5
    np.testing.assert_array_equal(np.transpose([read.px, read.py, read.pz, read.pdg]), rows[:, 6:10])


@pytest.mark.parametrize("rapidity", [Y_CM, 0])
@pytest.mark.parametrize("mev", [False, True])
def test_hepmc_gives_particles_before_their_weak_decays(path, rapidity, mev):
    write_hepmc(path, COLLISIONS, rapidity, mev=mev)
    assert_holds(read_all(path, UNSET))


def test_hepmc_without_beams_needs_the_frame(path):
    write_hepmc(path, COLLISIONS, beams=False)
    assert_holds(read_all(path, CM))
    with pytest.raises(BadInput, match="does not state its frame"):
        GeneratorFile(path, UNSET)


def test_hepmc_without_a_final_particle_is_refused(path):
    path.write_text(re.sub(r"(?m)^(P .*) [12]$", r"\1 0", sample("hepmc", path)))
    with pytest.raises(BadInput, match=r"is final \(status 1\). It has the statuses 0, 4"):
        GeneratorFile(path, UNSET)


def test_a_hypernucleus_that_decays_in_a_hepmc_record_is_taken_whole(path):
    path.write_text(sample("hepmc", path).replace(" 3312 ", " 1010010030 "))
    assert read_all(path).pdg.tolist() == [1010010030 if s[0] == 3312 else s[0] for c in COLLISIONS for s, *_ in c]


@pytest.mark.parametrize("block_bytes", [200, 1 << 22])
def test_hepmc_weights_must_be_equal_to_the_last_collision(path, monkeypatch, block_bytes):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(generator_file, "SAMPLE_COLLISIONS", 1)
    write_hepmc(path, COLLISIONS, weights=[[0.25, 1], [0.25, 2], [0.25, 3]])
    path.write_text(path.read_text() * 2)
    GeneratorFile(path, UNSET).check()
    write_hepmc(path, COLLISIONS, weights=[[0.25], [0.25], [0.5]])
    with pytest.raises(Implausible, match=r"first weighs 0\.25, and number 2 .* 0\.5"):
        GeneratorFile(path, UNSET).check()


def test_settings_that_contradict_the_file_are_refused_and_reported_if_used(path):
    path.write_text(urqmd_text(COLLISIONS))
    file = GeneratorFile(path, LAB)
    with pytest.raises(Implausible, match=r"states a beam of 12 GeV/c per nucleon and a target at rapidity -1\.62"):
        file.check()
    with pytest.warns(UserWarning, match="another frame"):
        file.read(0, 1)


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "upper case": lambda text: text.upper().encode(),
    "blank rows": lambda text: text.replace("\n", "\n \n").encode(),
    "title": lambda text: ("Au+Au, run 7\n" + text).encode(),
    "no last line feed": lambda text: text.rstrip().encode(),
    **{name: lambda text, pack=pack: pack(text.encode()) for name, pack in COMPRESSORS.items()},
}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them(path, kind, way):
    path.write_bytes(SAVED[way](sample(kind, path)))
    assert_holds(read_all(path))


@pytest.mark.parametrize("kind", FORMATS)
def test_joined_files_are_read_by_collision_number_in_any_order(path, kind, monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 300)
    path.write_text(sample(kind, path) * 2)
    file = GeneratorFile(path, CM)
    assert len(file) == 6
    for start, stop in [(4, 6), (0, 2), (1, 4)]:
        assert_holds(file.read(start, stop), (COLLISIONS * 2)[start:stop])


def test_reads_out_of_turn_pass_through_a_file_a_few_times_and_never_seek_back(path, monkeypatch):
    class Forwards(io.BytesIO):
        def seek(self, place):
            assert place >= self.tell()
            return super().seek(place)

    opened = []
    path.write_text(oscar_text(COLLISIONS * 40))
    monkeypatch.setattr(text_file, "open_bytes", lambda _: opened.append(1) or Forwards(path.read_bytes()))
    file = GeneratorFile(path, CM)
    for start in np.arange(0, 120, 2).reshape(-1, 3)[:, ::-1].ravel().tolist():
        assert_holds(file.read(start, start + 2), (COLLISIONS * 40)[start : start + 2])
    assert len(opened) <= 4


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("part_of_a_line", [0, 30])
def test_a_truncated_file_is_refused_on_opening_with_its_last_line(path, kind, part_of_a_line):
    lines = sample(kind, path).splitlines(keepends=True)
    kept = len(lines) - 5
    path.write_text("".join(lines[:kept]) + lines[kept][:part_of_a_line])
    with pytest.raises(BadInput, match=f"line {kept + bool(part_of_a_line)}: .*truncated"):
        GeneratorFile(path, CM)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("word", ["abc", "nan", "1,5", "", "1 2"])
def test_a_malformed_particle_is_refused_with_its_line(path, kind, word):
    lines = ["", *sample(kind, path).splitlines()]
    place = [place for place, line in enumerate(lines) if re.search(r" (-3122|-27) ", line)][1]
    words = lines[place].split()
    lines[place] = " ".join([*words[:6], word, *words[7:]])
    path.write_text("\n".join(lines))
    with pytest.raises(BadInput, match=f"line {place + 1}: "):
        read_all(path)


@pytest.mark.parametrize("kind", FORMATS)
def test_no_lost_line_loses_a_particle_silently(path, kind):
    lines = sample(kind, path).splitlines()
    for lost in range(len(lines)):
        path.write_text("\n".join(lines[:lost] + lines[lost + 1 :]))
        try:
            read = read_all(path)
        except BadInput:
            continue
        assert_holds(read)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("OSC1997A\nfinal_id_p_x\n", "only OSCAR2013"),
        ("#!OSCAR2013 full_event_history t x y z mass p0 px py pz pdg ID charge\n", "not a final state"),
        ("#!OSCAR2013 particle_lists t x y z mass p0 px py pz\n", "no column 'pdg'"),
        ("#!OSCAR2013 particle_lists t x y z mass p0 px py pz pdg ID charge\n", "no collisions"),
        ("HepMC::Version 2.06.09\nHepMC::IO_GenEvent-START_EVENT_LISTING\n", "line 2: .*only HepMC3"),
        ("event,x,y\n", "not a UrQMD"),
        ("", "empty"),
    ],
)
def test_other_files_are_named_for_what_they_are(path, text, cause):
    path.write_text(text)
    with pytest.raises(BadInput, match=cause):
        GeneratorFile(path, CM)


@pytest.mark.parametrize("kind", FORMATS)
def test_fuzzed_files_give_sound_particles_or_a_message(path, kind):
    rng, clean, refused = np.random.default_rng(7), sample(kind, path).encode(), 0
    for _ in range(400):
        path.write_bytes(damaged(clean, rng))
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                read = read_all(path, CM if kind == "oscar" else UNSET)
        except BadInput:
            refused += 1
            continue
        assert read.offsets[0] == 0 and read.offsets[-1] == len(read.pdg) == len(read.pz)
        assert np.isfinite([read.px, read.py, read.pz]).all()
    assert 100 < refused < 400
