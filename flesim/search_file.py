"""From a file of tracks to a file of candidates, a piece at a time."""

import warnings
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from consumers.truth.knowledge import LABELS
from flesim.progress import progress
from flesim.search import PIECE_TRACKS, Search, SearchSettings, Tally
from stream.data.tables.fields import field_for
from stream.data.tables.ordering import OrderedTracks
from stream.data.tables.pieces import pieces
from stream.data.tables.tracks import TracksFile
from stream.data.tables.writing import TableWriter

_OPTIONAL = {"pv_x": "given vertices", "tof_m2": "time of flight"}


def search_file(path: Path, out: Path, settings: SearchSettings, threads: int) -> str:
    """Returns a few lines on what was found."""
    pa.set_cpu_count(threads)
    file = TracksFile(path, threads)
    field = field_for(settings.field, file.notes, str(path))
    tally, accepted, labels = Tally(), 0, Counter[str]()
    with TableWriter(out, field, tree="candidates") as writer:
        search, tracks = Search(settings, field), OrderedTracks(file)
        with progress("Searching", tracks.rows, "tracks") as advance:
            writer.write(search.empty(pa.schema(file.types)))
            shown = 0
            for table in search.tables(pieces(tracks.chunks(), PIECE_TRACKS, path), threads, tally):
                writer.write(table)
                accepted += pc.sum(table["accepted"], min_count=0).as_py()
                if "truth" in table.column_names:
                    counts = table["truth"].filter(table["accepted"]).value_counts().to_pylist()
                    labels.update({count["values"]: count["counts"] for count in counts})
                advance(tally.tracks - shown)
                shown = tally.tracks
    for note in tally.warnings():
        warnings.warn(note, stacklevel=1)
    by_truth = f" ({', '.join(f'{labels[label]:,} {label}' for label in LABELS)})" if labels else ""
    present = ", ".join(f"{'with' if name in file.types else 'no'} {what}" for name, what in _OPTIONAL.items())
    return (
        f"Searched {tally.tracks:,} tracks in {tally.events:,} events ({present}), in {field}.\n"
        f"Wrote {writer.rows:,} {settings.channel} candidates to {out}: {accepted:,} accepted{by_truth}."
    )
