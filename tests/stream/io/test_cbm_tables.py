"""AnalysisTree's tracks and PFSimple's candidates."""

import numpy as np
import pyarrow as pa
import pytest
import uproot

from flesim.stream.data.particles import MASS
from flesim.stream.data.tracks import COVARIANCE, STATE
from flesim.stream.data.truth import GHOST, PHYSICAL, SIGNAL
from flesim.stream.errors import BadInput
from flesim.stream.io import analysis_tree, root
from flesim.stream.io.tables import open_table, read_table, write_table
from flesim.stream.io.tracks import TracksFile, read_tracks
from flesim.training.cbm.table import read_candidates
from tests.support.cbm_files import add_object, add_tree, part, track_fields, write_analysis_tree
from tests.support.files_samples import random_tracks

TRACKS = random_tracks()[:6]


@pytest.mark.parametrize("library", [1, 2.3, 2.5])
def test_an_analysis_tree_s_tracks_come_with_their_time_of_flight_and_truth(tmp_path, monkeypatch, library):
    monkeypatch.setattr(analysis_tree, "CHUNK_EVENTS", 3)
    collections = {
        "SimParticles": {
            "counts": [3, 0, 1, 2],
            "pid_": [3122, 2212, -211, 321, 310, 211],
            "ints": {"geant_process_id": [4] * 6, "mother_id": [-1, 0, 0, -1, -1, 0]},
        },
        "VtxTracks": {"counts": [3, 0, 2, 1], "ints": {"mc_pdg": [0] * 6}, "floats": track_fields(TRACKS)},
        "TofHits": {"counts": [2, 0, 0, 1], "floats": {"l": [0] * 3, "mass2": [0.25, 0.875, 0.5]}},
    }
    matchings = {
        "VtxTracks2SimParticles": [{0: 2, 2: 1}, {}, {1: 0}, {0: 1}],
        "VtxTracks2TofHits": [{0: 0, 2: 1}, {}, {}, {0: 0}],
    }
    write_analysis_tree(path := tmp_path / "reco.root", collections, matchings, library)
    for table in (read_tracks(path), pa.concat_tables(TracksFile(path).chunks())):
        assert table.select([*STATE, *COVARIANCE]).equals(TRACKS.select([*STATE, *COVARIANCE]))
        assert table.select(["event", "mc_pdg", "mc_mother", "mc_mother_pdg"]).to_pydict() == {
            "event": [0, 0, 0, 2, 2, 3],
            "mc_pdg": [-211, 0, 2212, 0, 321, 211],
            "mc_mother": [0, -1, 0, -1, -1, 0],
            "mc_mother_pdg": [3122, 0, 3122, 0, 0, 310],
        }
        np.testing.assert_array_equal(table["tof_m2"], [0.25, np.nan, 0.875, np.nan, np.nan, 0.5])


def test_an_analysis_tree_without_covariances_or_of_an_unknown_layout_is_refused(tmp_path):
    write_analysis_tree(path := tmp_path / "reco.root", {"VtxTracks": {"counts": [1], "floats": {"chi2": [1.0]}}})
    with pytest.raises(BadInput, match=r"cov1 to cov15.* It has: VtxTracks"):
        read_tracks(path)
    with uproot.recreate(path) as file:
        add_tree(file, "rTree", {"x": [1.0]})
        add_object(file, "Configuration", "AnalysisTree::Configuration", part(9, b"\x40\xff" * 20))
    with pytest.raises(BadInput, match="Configuration that flesim cannot read"):
        read_tracks(path)


def decays(pid, first, second):
    """Six pairs of those daughters, in that order, as PFSimple stores them; and their momenta."""
    rng, masses = np.random.default_rng(abs(pid)), np.array([[MASS[abs(first)]], [MASS[abs(second)]]])
    momenta = rng.normal(0, 0.1, (2, 6, 3)) + np.array([0, 0, 4]) * masses[..., None]
    sizes, mother = np.linalg.norm(momenta, axis=2), momenta.sum(axis=0)
    cosines = (momenta * mother).sum(axis=2) / sizes / np.linalg.norm(mother, axis=1)
    mass = np.sqrt(np.hypot(sizes, masses).sum(axis=0) ** 2 - (mother**2).sum(axis=1))
    members = {"pid": np.full(6, pid), "mass": mass, **dict(zip(("px", "py", "pz"), mother.T, strict=True))}
    floats = {"chi2_prim_first": 20, "chi2_prim_second": 30, "cosine_first": cosines[0], "cosine_second": cosines[1]}
    floats |= {"chi2_geo": 1, "chi2_topo": 2, "l": 7, "l_over_dl": 9, "distance": 0.5, "z_error": 0.25}
    return members, {name: np.broadcast_to(values, 6).astype("f4") for name, values in floats.items()}, sizes


GENERATIONS, COUNTS = np.array([1, 2, 0, -1055, -2066, -22], "i4"), [2, 1, 3]


def plain_tree(members, floats):
    ids = np.concatenate([np.arange(count) for count in COUNTS])
    columns = {**members, **floats, "generation": GENERATIONS, "id": ids}
    return pa.table({f"Candidates_{name}": values for name, values in columns.items()})


@pytest.mark.parametrize("kind", ["root", "csv", "AnalysisTree"])
@pytest.mark.parametrize(("pid", "first", "second"), [(3122, -211, 2212), (3122, 2212, -211), (-3122, 211, -2212)])
def test_pfsimple_s_candidates_get_our_definitions_in_either_order(tmp_path, monkeypatch, kind, pid, first, second):
    monkeypatch.setattr(root, "CHUNK_ROWS", 2)
    members, floats, sizes = decays(pid, first, second)
    path = tmp_path / f"pfsimple.{kind}"
    if kind == "AnalysisTree":
        stored = {"counts": COUNTS, "floats": floats, "ints": {"generation": GENERATIONS}}
        write_analysis_tree(path, {"Candidates": stored | {f"{name}_": values for name, values in members.items()}})
    else:
        write_table(path, plain_tree(members, floats), tree="plain_tree")
    table, positive = read_table(path), int(second > 0)
    expected = {"chi2_topo": 6, "chi2_prim": 5, "chi2_geo": 1, "decay_length": 7, "dca": 0.5, "z_err": 0.25, "pdg": pid}
    expected |= {"chi2_prim_pos": (20, 30)[positive], "chi2_prim_neg": (30, 20)[positive], "event": [0, 0, 1, 2, 2, 2]}
    expected |= {"p_pos": sizes[positive], "p_neg": sizes[1 - positive], "pt": np.hypot(members["px"], members["py"])}
    expected["rapidity"] = np.arctanh(members["pz"] / np.sqrt(expected["pt"] ** 2 + members["pz"] ** 2 + 1.115683**2))
    chunked = pa.concat_tables(open_table(path).chunks(dict.fromkeys(expected, pa.float64()), 1))
    for name, values in expected.items():
        np.testing.assert_allclose([table[name], chunked[name]], np.broadcast_to(values, (2, 6)), 1e-3, err_msg=name)
    assert table["truth"].to_pylist() == ["signal", "signal", "ghost", "physical", "ghost", "ghost"]
    write_table(tmp_path / "again.parquet", table)
    assert read_table(tmp_path / "again.parquet")["chi2_topo"].equals(table["chi2_topo"])


@pytest.mark.parametrize("label", ["truth", "generation"])
def test_training_takes_one_decay_of_pfsimple_s_and_never_sees_generation(tmp_path, label):
    tables = [plain_tree(*decays(*codes)[:2]) for codes in ((310, -211, 211), (3122, -211, 2212))]
    write_table(path := tmp_path / "plain.root", pa.concat_tables(tables), tree="plain_tree")
    candidates = read_candidates(path, label)
    assert candidates["truth"].tolist() == [SIGNAL, SIGNAL, GHOST, PHYSICAL, GHOST, GHOST]
    assert set(candidates["pdg"]) == {3122} and "generation" not in candidates
    with pytest.raises(BadInput, match="holds lambda and kshort candidates, not antilambda ones"):
        read_candidates(path, label, "antilambda")
