import csv
import gzip
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

from flesim.stream.errors import BadInput
from flesim.stream.io import csv as text
from flesim.stream.io import root
from flesim.stream.io.fields import FieldSettings, field_for, field_notes
from flesim.stream.io.files import claim_folder, file_hash
from flesim.stream.io.formats import CHUNK_ROWS, notes_of, plain_name
from flesim.stream.io.ordering import OrderedTable
from flesim.stream.io.parquet import ParquetFile
from flesim.stream.io.pieces import TracksPiece, pieces
from flesim.stream.io.tables import TableWriter, read_table, write_table
from flesim.stream.io.tracks import TracksFile, read_tracks
from tests.support.files_samples import COMPRESSORS, damaged, random_tracks

TRACKS = random_tracks()
SUFFIXES = ["parquet", "csv", "root"]


def assert_same(table, expected=TRACKS):
    for name in expected.column_names:
        np.testing.assert_array_equal(table[name].to_numpy(), expected[name].to_numpy(), err_msg=name)


def assert_reads_right(path):
    assert_same(read_tracks(path))
    for threads in (1, 3):
        assert_same(pa.concat_tables(TracksFile(path, threads).chunks()))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_table_written_in_chunks_comes_back_with_its_field(tmp_path, suffix):
    path, field = tmp_path / f"tracks.{suffix}", FieldSettings(tesla=-0.7)
    with TableWriter(path, field_notes(field)) as writer:
        for part in (TRACKS[:0], TRACKS[:50], TRACKS[50:].to_batches()[0]):
            writer.write(part)
        assert not path.exists()
    assert_reads_right(path)
    assert field_for(FieldSettings(), notes_of(read_tracks(path).schema), "it") == field
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("rows", [0, 2])
def test_labels_flags_and_large_identities_survive(tmp_path, suffix, rows):
    labels = pa.array(["signal", "ghost"]).dictionary_encode()
    table = pa.table({"event": [2**62 + 1, -3], "accepted": [True, False], "truth": labels})[:rows]
    write_table(tmp_path / f"c.{suffix}", table)
    assert read_table(tmp_path / f"c.{suffix}").to_pydict() == table.to_pydict()


def test_other_programs_read_what_we_write(tmp_path):
    import pandas as pd

    for suffix in SUFFIXES:
        write_table(tmp_path / f"t.{suffix}", TRACKS, field_notes(FieldSettings()))
    assert pd.read_csv(tmp_path / "t.csv")["event"].tolist() == TRACKS["event"].to_pylist()
    assert pd.read_parquet(tmp_path / "t.parquet")["event"].tolist() == TRACKS["event"].to_pylist()
    with uproot.open(tmp_path / "t.root") as file:
        assert file.classnames(cycle=False) == {"flesim": "TObjString", "tracks": "TTree"}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_write_leaves_nothing(tmp_path, suffix):
    with pytest.raises(KeyboardInterrupt), TableWriter(tmp_path / f"t.{suffix}") as writer:
        writer.write(TRACKS)
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten(tmp_path):
    path = tmp_path / "t.csv"
    with pytest.raises(BadInput, match="already exists"), TableWriter(path) as writer:
        writer.write(TRACKS)
        path.write_text("came meanwhile")
    with pytest.raises(BadInput, match="already exists"):
        write_table(path, TRACKS)
    with pytest.raises(BadInput, match="already exists"):
        claim_folder(tmp_path)
    assert path.read_text() == "came meanwhile"


def test_runs_without_a_name_get_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({claim_folder(None) for _ in range(3)}) == 3


def as_csv(table, separator=","):
    cells = [["" if value is None else repr(value) for value in row.values()] for row in table.to_pylist()]
    return "".join(separator.join(row) + "\n" for row in [table.column_names, *cells])


CSV = as_csv(TRACKS)
HEADER, BODY = CSV.split("\n", 1)
SAVED = {
    "crlf and bom": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "upper case, padded": f"{HEADER.upper().replace(',', ' , ')}\n{BODY.replace(',', ', ')}",
    "semicolons and decimal commas": as_csv(TRACKS, ";").replace(".", ","),
    "semicolons and decimal points": as_csv(TRACKS, ";"),
    "quoted decimal commas": '"' + as_csv(TRACKS, '","').replace(".", ",").replace("\n", '"\n"')[:-1],
    "carriage returns alone": CSV.replace("\n", "\r"),
    "names as words": f"{HEADER.replace('_', ' ').title()}\n{BODY}",
    "tabs": as_csv(TRACKS, "\t"),
    "blank rows": CSV.replace("\n", "\n\n", 3).replace("\n", "\n  \n", 9) + "," * HEADER.count(",") + "\n,,\n",
    "title rows": "Tracks of run 7, März\nsep=,\n\n".encode("latin-1") + CSV.encode(),
    "a commented header": "# " + CSV,
    "reordered and extra columns": as_csv(
        TRACKS.select(TRACKS.column_names[::-1]).add_column(0, "remark", pa.repeat(1, len(TRACKS)))
    ),
    "an index column": "".join(f"{row or ''},{line}\n" for row, line in enumerate(CSV.splitlines())),
    "whole numbers as floats": as_csv(TRACKS.cast(pa.schema((name, pa.float64()) for name in TRACKS.column_names))),
    "numpy's exponents": HEADER + "\n" + re.sub(r"[-+\de.]+", lambda number: f"{float(number[0]):.18e}", BODY),
    "NA for no hit": CSV.replace(",,", ",NA,"),
    **{name: compress(CSV.encode()) for name, compress in COMPRESSORS.items()},
    **{f"joined {name}": pack(f"{HEADER}\n".encode()) + pack(BODY.encode()) for name, pack in COMPRESSORS.items()},
}


@pytest.mark.parametrize("way", SAVED)
def test_csv_as_people_save_it(tmp_path, way):
    data = SAVED[way]
    (tmp_path / "t.csv").write_bytes(data.encode() if isinstance(data, str) else data)
    assert_reads_right(tmp_path / "t.csv")


@pytest.mark.parametrize("packing", COMPRESSORS)
def test_a_truncated_compressed_file_is_refused(tmp_path, packing):
    (tmp_path / "t").write_bytes(COMPRESSORS[packing](CSV.encode())[:-30])
    with pytest.raises(BadInput, match="cannot read"):
        read_tracks(tmp_path / "t")


def test_what_must_be_unpacked_first_is_named(tmp_path):
    write_table(tmp_path / "t.parquet", TRACKS)
    (tmp_path / "t.gz").write_bytes(gzip.compress((tmp_path / "t.parquet").read_bytes()))
    with pytest.raises(BadInput, match="compressed as a whole"):
        read_tracks(tmp_path / "t.gz")
    for kind in ("zip", "gztar"):
        with pytest.raises(BadInput, match="Unpack an archive"):
            read_tracks(Path(shutil.make_archive(tmp_path / "a", kind, tmp_path, "t.parquet")))


@pytest.mark.parametrize("name", ["line_hard, central", 'line_"soft"', "line_a;b;c;d;e", "line_λ"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_column_of_any_name_keeps_its_place(tmp_path, suffix, name):
    table = pa.table({"event": [1, 2], name: [True, False], "weight": [0.5, 2.5]})
    write_table(path := tmp_path / f"t.{suffix}", table)
    assert read_table(path).to_pydict() == {plain_name(name): column for name, column in table.to_pydict().items()}
    if suffix == "csv":
        assert next(csv.reader(path.read_text().splitlines())) == [*table.column_names, "flesim"]


def with_cell(line, column, text):
    lines = [line.split(",") for line in CSV.splitlines()]
    lines[line - 1][TRACKS.column_names.index(column)] = text
    return "\n".join(",".join(cells) for cells in lines)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (with_cell(7, "qp", "abc"), "line 7: qp is 'abc'"),
        ("title\n\n" + with_cell(7, "time", '"1,234.5"'), "line 9: time is '1,234.5'"),
        (with_cell(7, "event", "1.000").replace("\n", "\n \n", 2), "line 9: event is '1.000'"),
        (with_cell(7, "event", "2.5"), "line 7: event is '2.5'"),
        (with_cell(7, "event", "1.23457E+17"), "line 7: event"),
        (with_cell(7, "x", "1,5"), "line 7: 34 cells, where the header has 33"),
        (CSV[:-200], f"line {len(TRACKS) + 1}: .* cells"),
        (with_cell(1, "c32", "c23"), "lacks the column c32"),
        (with_cell(1, "pv_z", "vz"), "lacks the column pv_z"),
        (with_cell(1, "x", "x [mm]"), r"lacks the column x\. It has: event, time, x_\[mm\]"),
        (with_cell(1, "tof_m2", "X"), "2 columns named x"),
        (as_csv(TRACKS.drop_columns(["event", "time"])), r"event \(or time\)"),
        (BODY, "no header row"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_in_a_csv_file_is_named(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(BadInput, match=cause):
        read_tracks(tmp_path / "t.csv")
    with pytest.raises(BadInput, match=cause):
        list(TracksFile(tmp_path / "t.csv").chunks())


def test_joined_csv_files_of_different_fields_are_refused(tmp_path):
    for name, tesla in (("a.csv", 1), ("b.csv", -1)):
        write_table(tmp_path / name, TRACKS, field_notes(FieldSettings(tesla=tesla)))
    (tmp_path / "t.csv").write_text(
        (tmp_path / "a.csv").read_text() + (tmp_path / "b.csv").read_text().split("\n", 1)[1]
    )
    with pytest.raises(BadInput, match="different fields"):
        read_tracks(tmp_path / "t.csv")


@pytest.mark.parametrize("threads", [1, 3])
def test_a_fault_in_a_later_block_of_a_csv_is_named_by_its_line(tmp_path, monkeypatch, threads):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 2000)
    write_table(tmp_path / "t.csv", TRACKS)
    lines = (tmp_path / "t.csv").read_text().splitlines()
    lines[5:5] = ["", "# a remark", ",,,"]
    (tmp_path / "t.csv").write_text("\n".join(lines), newline="\r\n")
    assert_same(pa.concat_tables(TracksFile(tmp_path / "t.csv", threads).chunks()))
    lines[70] = lines[90] = "1,2"
    (tmp_path / "t.csv").write_text("\n".join(lines), newline="\r\n")
    with pytest.raises(BadInput, match="line 71: 2 cells"):
        list(TracksFile(tmp_path / "t.csv", threads).chunks())


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
@pytest.mark.parametrize("basket", [3, 7, 10, 1000])
def test_each_basket_of_a_tree_is_unpacked_once_whatever_its_size(tmp_path, monkeypatch, kind, basket):
    columns = {name: TRACKS[name].to_numpy() for name in TRACKS.column_names}
    starts = range(0, len(TRACKS), basket)
    first, *rest = ({name: column[start : start + basket] for name, column in columns.items()} for start in starts)
    with uproot.recreate(tmp_path / "t.root") as file:
        getattr(file, kind)("tracks", first)
        for part in rest:
            file["tracks"].extend(part)
    reads, read = [], root._column
    monkeypatch.setattr(root, "CHUNK_ROWS", 7)
    monkeypatch.setattr(root, "_column", lambda branch, *span: reads.append(span) or read(branch, *span))
    chunks = list(root.RootFile(tmp_path / "t.root").chunks({"x": pa.float32()}, 1))
    assert_same(pa.concat_tables(chunks), TRACKS.select(["x"]))
    assert {len(chunk) for chunk in chunks[:-1]} == {7}
    assert [row for span in reads for row in range(*span)] == list(range(len(TRACKS)))
    assert {start for start, _ in reads} <= set(starts)


def write_trees(path, trees):
    with uproot.recreate(path) as file:
        for name, table in trees.items():
            file.mktree(name, {column: table[column].to_numpy() for column in table.column_names})


def test_the_tree_named_tracks_is_found_in_any_directory(tmp_path):
    write_trees(tmp_path / "t.root", {"reco/events": TRACKS[:1], "reco/sts/Tracks": TRACKS})
    assert_reads_right(tmp_path / "t.root")


def test_a_tree_is_picked_by_the_name_after_the_colon(tmp_path):
    trees = {"mc/tracks": TRACKS[:3], "reco/tracks": TRACKS[:5], "reco/good": TRACKS[:7], "good": TRACKS[:9]}
    write_trees(tmp_path / "t.root", trees)
    paths = [tmp_path / f"t.root:{name}" for name in trees]
    for path, table in zip(paths, trees.values(), strict=True):
        assert_same(read_tracks(path), table)
    assert len({file_hash(path) for path in [tmp_path / "t.root", *paths]}) == 5
    for name in ("t.root", "t.root:tracks", "t.root:track"):
        with pytest.raises(BadInput, match=r"t\.root:TREE, with one of: mc/tracks, reco/tracks"):
            read_tracks(tmp_path / name)


def test_a_colon_picks_a_tree_only_in_a_root_file(tmp_path):
    (tmp_path / "a.root:b.csv").write_text(CSV)
    assert_reads_right(tmp_path / "a.root:b.csv")
    (tmp_path / "t.root").write_text(CSV)
    with pytest.raises(BadInput, match="not a ROOT file"):
        read_tracks(tmp_path / "t.root:tracks")


def test_a_large_table_is_written_in_pieces_that_a_reader_can_take_one_by_one(tmp_path):
    table = pa.table({"x": np.arange(3 * CHUNK_ROWS + 5)})
    for suffix in SUFFIXES:
        write_table(tmp_path / f"t.{suffix}", table)
        assert_same(read_table(tmp_path / f"t.{suffix}", {"x": pa.int64()}), table)
    assert pq.ParquetFile(tmp_path / "t.parquet").num_row_groups == 4
    with uproot.open(tmp_path / "t.root") as file:
        assert file["tracks"]["x"].num_baskets == 4


@pytest.mark.parametrize("value", [1, True])
def test_root_refuses_an_empty_value_that_it_would_turn_into_a_number(tmp_path, value):
    with pytest.raises(BadInput, match="flag has empty values"):
        write_table(tmp_path / "t.root", pa.table({"flag": [value, None]}))
    assert not list(tmp_path.iterdir())


def test_an_interruption_waits_for_a_write_in_another_thread(tmp_path):
    begun = threading.Event()

    class Announcing(list):
        def append(self, table):
            begun.set()
            super().append(table)

    table = pa.table({"x": np.arange(30 * CHUNK_ROWS)})
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt), TableWriter(tmp_path / "t.parquet") as writer:
            writer._waiting = Announcing()
            writing = pool.submit(writer.write, table)
            begun.wait()
            raise KeyboardInterrupt
        assert writing.exception() is None
    assert writer.rows == len(table) and not list(tmp_path.iterdir())


def test_a_parquet_file_of_one_row_group_is_not_loaded_whole(tmp_path):
    table = pa.table({"x": np.random.default_rng(0).random(40 * CHUNK_ROWS)})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=len(table))
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in ParquetFile(tmp_path / "t.parquet").chunks({"x": None}, 1)]
    assert max(held) < table.nbytes / 4


@pytest.mark.parametrize("kind", ["parquet", "mktree", "mkrntuple"])
def test_binary_tables_in_float64_and_other_letter_case(tmp_path, kind):
    columns = {name.upper(): TRACKS[name].to_numpy().astype(float) for name in reversed(TRACKS.column_names)}
    columns["extra"] = np.arange(len(TRACKS))
    if kind == "parquet":
        pq.write_table(pa.table(columns), tmp_path / "t", row_group_size=30)
    else:
        with uproot.recreate(tmp_path / "t") as file:
            getattr(file, kind)("cbmsim", columns)
    assert_reads_right(tmp_path / "t")


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("x", [[1.0]] * len(TRACKS), "x holds a list"),
        ("event", np.full(len(TRACKS), 0.5), "event must hold whole numbers"),
        ("time", np.full(len(TRACKS), 1e9, "f4"), "time is float32"),
        ("time", np.zeros(len(TRACKS), "M8[ms]"), "time must hold plain numbers"),
    ],
)
def test_a_column_of_the_wrong_kind_is_named(tmp_path, name, values, cause):
    pq.write_table(TRACKS.drop_columns(name).append_column(name, [values]), tmp_path / "t.parquet")
    with pytest.raises(BadInput, match=cause):
        read_tracks(tmp_path / "t.parquet")


def test_a_later_format_is_refused(tmp_path):
    write_table(tmp_path / "t.parquet", TRACKS, {"format": "2"})
    with pytest.raises(BadInput, match="format 2"):
        read_tracks(tmp_path / "t.parquet")


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
@pytest.mark.parametrize(("suffix", "rounds"), [("csv", 250), ("parquet", 250), ("root", 25)])
def test_fuzzed_tables_give_sound_events_or_a_message(tmp_path, suffix, rounds):
    path, rng, refused = tmp_path / f"t.{suffix}", np.random.default_rng(3), 0
    write_table(path, TRACKS[:12], field_notes(FieldSettings()))
    clean = path.read_bytes()
    for _ in range(rounds):
        path.write_bytes(damaged(clean, rng))
        try:
            for piece in pieces(TracksPiece, OrderedTable(TracksFile(path)).chunks(), 100, path):
                tracks, events = piece.tracks(), piece.events()
                tracks.validate(full=True)
                assert events is None or (events.offsets[-1] == len(tracks) and (np.diff(events.offsets) > 0).all())
        except BadInput:
            refused += 1
    assert 0 < refused < rounds
