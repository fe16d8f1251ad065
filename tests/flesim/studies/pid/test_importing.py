"""The files here are written by pandas, in the layout that the authors' own reader expects."""

import pickle

import h5py
import numpy as np
import pandas as pd
import pytest

from flesim.consumers.gluex.cuts import identify_by_cuts
from flesim.stream.data.gluex import FEATURES, NULL_VALUES, species_of
from flesim.stream.errors import BadInput
from flesim.studies.pid.dataset import SPLITS, read_split
from flesim.studies.pid.hdf5 import read_list
from flesim.studies.pid.importing import import_files
from tests.support.gluex_samples import split

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning", "ignore:serializing objects")


@pytest.fixture(scope="module")
def source():
    return split().first(12)


def raw_frame(part, grouped):
    rows = part.rows
    frame = pd.DataFrame({name: rows[name].astype(float) for name in FEATURES})
    frame["docaTrack"] = frame["docaTrack"].fillna(1e6)
    frame.insert(
        0, "ptype", (np.where(rows.charged, rows["hypothesis"], part.pdg) if grouped else part.pdg).astype(str)
    )
    frame["xTOF"] = np.nan
    forward = ~np.isnan(rows["E1E9"])
    times = zip(np.where(forward, np.nan, rows["tFlight"]), np.where(forward, rows["tFlight"], np.nan), strict=True)
    frame["tFlights"] = [[barrel, np.nan, float(front), 0.3] for barrel, front in times]
    if grouped:
        place = np.repeat(np.arange(len(rows.starts)), rows.sizes)
        frame["group"] = species_of(part.pdg) * 40_000 + place % 2 * 20_000 + place
        frame["true ptype"] = part.pdg.astype(float)
    return frame


def processed(frame):
    times = np.array(frame["tFlights"].tolist())
    frame = frame.drop(columns=["tFlights", "xTOF"]).assign(tFlightBCAL=times[:, 0], tFlightFCAL=times[:, 2])
    frame["docaTrack"] = frame["docaTrack"].replace(1e6, np.nan)
    return frame.fillna(NULL_VALUES | {"tFlightBCAL": -10, "tFlightFCAL": -10})


def save(frame, path, **options):
    frame.to_hdf(path, key="event1", **options)
    return path


def assert_same_rows(imported, original, columns=(*FEATURES, "tFlight", "hypothesis")):
    def table(parts):
        rows = np.concatenate([np.stack([*(part.rows[name] for name in columns), part.pdg], axis=1) for part in parts])
        return rows[np.lexsort(np.nan_to_num(rows).T)]

    np.testing.assert_array_equal(table(imported), table([original]))


def test_raw_files_come_back_as_they_were(source, tmp_path):
    files = [
        save(raw_frame(source.true_hypotheses(), grouped=False), tmp_path / "pureTraining_LE.hdf5"),
        save(raw_frame(source, grouped=True).sample(frac=1, random_state=0), tmp_path / "pureTest_LE.hdf5"),
    ]
    account = import_files(files, tmp_path / "data")
    training, validation, test = (read_split(tmp_path / "data", name) for name in SPLITS)
    assert_same_rows([training], source.true_hypotheses())
    assert_same_rows([validation, test], source)
    assert np.all(validation.rows["event"] % 40_000 < 20_000) and np.all(test.rows["event"] % 40_000 >= 20_000)
    assert "validation: 78 events" in account


@pytest.mark.parametrize(
    "options", [{}, {"complevel": 5}, {"format": "table"}, {"format": "table", "data_columns": ["ptype", "E"]}]
)
def test_processed_files_give_the_same_in_every_layout(source, tmp_path, options):
    frame = processed(raw_frame(source, grouped=True))
    validating, charged = frame["group"] % 40_000 < 20_000, frame["q"] != 0
    neutral = frame[~charged].drop(columns=["px", "py", "pz", "q", "dEdxCDC"])
    parts = {"Val_charged": frame[charged & validating], "Test_charged": frame[charged], "Test_neutral": neutral}
    files = [save(part, tmp_path / f"pure{name}.hdf5", **options) for name, part in parts.items()]
    import_files(files, tmp_path / "data")
    assert_same_rows([read_split(tmp_path / "data", name) for name in SPLITS[1:]], source)


def test_without_predicted_times_the_cuts_use_the_path_length(tmp_path):
    original = split().first(100).of_kind("charged")
    frame = raw_frame(original, grouped=True).drop(columns="tFlights").assign(group=original.rows["event"] + 20_000)
    frame["ptype"] = frame["ptype"].astype("category")
    import_files([save(frame, tmp_path / "test.hdf5", format="table")], tmp_path / "data")
    rows = read_split(tmp_path / "data", "test").rows
    assert np.median(rows["tFlight"] / original.rows["tFlight"]) == pytest.approx(1, abs=0.01)
    assert np.mean(identify_by_cuts(rows).identified == identify_by_cuts(original.rows).identified) > 0.93


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).mkdir, (self.path,)


def test_a_file_runs_code_only_if_it_is_trusted(source, tmp_path):
    frame = raw_frame(source, grouped=True).assign(note=MakesAFolder(tmp_path / "ran"))
    path = save(frame, tmp_path / "test.hdf5")
    with pytest.raises(BadInput, match=r"would run .*--trust"):
        import_files([path], tmp_path / "data")
    assert not (tmp_path / "ran").exists()
    import_files([path], tmp_path / "data", trust=True)
    assert (tmp_path / "ran").exists()


def test_the_names_of_a_tables_columns_run_no_code_either(source, tmp_path):
    path = save(processed(raw_frame(source, grouped=True)), tmp_path / "test.hdf5", format="table")
    with h5py.File(path, "r+") as file:
        file["event1"].attrs["values_cols"] = np.bytes_(pickle.dumps([MakesAFolder(tmp_path / "ran")], protocol=0))
    with pytest.raises(BadInput, match="would run"):
        import_files([path], tmp_path / "data")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickles_of_every_protocol_are_read(protocol):
    cells = np.empty((2, 2), object)
    cells[:] = [["22", np.float32(1.5)], [np.str_("-11"), None]]
    cells[1, 1] = np.array([1.0, 2.0])
    assert read_list(pickle.dumps(cells.T, protocol), trust=False) == ["22", "-11", 1.5, [1.0, 2.0]]


@pytest.mark.parametrize(("width", "depth"), [(2, 40), (1500, 2)])
@pytest.mark.parametrize("trust", [False, True])
def test_lists_that_share_lists_are_refused_before_they_unfold(source, tmp_path, width, depth, trust):
    cell = [1.0]
    for _ in range(depth):
        cell = [cell] * width
    path = save(raw_frame(source, grouped=True), tmp_path / "test.hdf5")
    with h5py.File(path, "r+") as file:
        block = next(values for values in file["event1"].values() if values.dtype == object)
        block[0] = np.frombuffer(pickle.dumps([cell] * 100), np.uint8)
    with pytest.raises(BadInput, match="lists within lists"):
        import_files([path], tmp_path / "data", trust)


def test_rows_may_share_one_list():
    assert read_list(pickle.dumps([[1.0, 2.0, 3.0, 4.0]] * 10_000), trust=False)[-1] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="dEdxCDC"), "no column 'dEdxCDC'"),
        (lambda frame: frame.drop(columns="group"), "no column 'group'"),
        (lambda frame: frame.assign(ptype="proton"), "'ptype' .* must hold numbers"),
        (lambda frame: frame.assign(ptype=3122), "has 3122, none of the 13"),
        (lambda frame: frame.assign(group=np.nan), "whole numbers"),
        (lambda frame: frame.assign(group=7), "differ in their true ptype"),
        (lambda frame: frame.assign(tFlights=1.0), "lists of four numbers"),
        (lambda frame: frame.iloc[:0], "no usable row"),
        (lambda frame: frame["E"], "not a pandas data frame"),
    ],
)
def test_a_wrong_file_gets_one_message_and_nothing_is_written(source, tmp_path, change, message):
    with pytest.raises(BadInput, match=message):
        import_files([save(change(raw_frame(source, grouped=True)), tmp_path / "test.hdf5")], tmp_path / "data")
    assert not any((tmp_path / "data").iterdir())


def test_files_that_cannot_be_used_are_named(source, tmp_path):
    frame = raw_frame(source.true_hypotheses(), grouped=False)
    raw, again = save(frame, tmp_path / "raw.hdf5"), save(processed(frame), tmp_path / "processed.hdf5")
    (tmp_path / "cut.hdf5").write_bytes(raw.read_bytes()[:20_000])
    with h5py.File(tmp_path / "link.hdf5", "w") as file:
        file["event1"] = h5py.ExternalLink(str(raw), "event1")
    cases = {
        "not both": [raw, again],
        "cannot read .*cut.hdf5": [tmp_path / "cut.hdf5"],
        "there is no file": [tmp_path / "absent.hdf5"],
        "is a link": [tmp_path / "link.hdf5"],
        "compressed with blosc": [save(frame, tmp_path / "blosc.hdf5", complib="blosc", complevel=1)],
    }
    for message, files in cases.items():
        with pytest.raises(BadInput, match=message):
            import_files(files, tmp_path / "data")
