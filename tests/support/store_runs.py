"""Folders for the store's tests: commits made by hand, what flesim 0.1.0 wrote, and ways to damage a file."""

import json
import shutil
import tarfile
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from flesim.consumers.store import layout
from flesim.consumers.store.reading import read_kept
from flesim.consumers.store.settings import StoreSettings
from flesim.consumers.store.writing import Commit, Store
from flesim.stream.delivery.wire import encode_batch

ROWS = 100


def begun(folder, index=0, count=1, seed=1):
    folder.mkdir(parents=True, exist_ok=True)
    terms = {"partition.index": str(index), "partition.count": str(count), "seed": str(seed)}
    manifest = {"format_version": layout.FORMAT_VERSION, "run": uuid.uuid4().hex, "terms": terms}
    (folder / layout.MANIFEST).write_text(json.dumps(manifest))
    return folder


def opened(folder, **settings):
    return closing(Store(folder, StoreSettings(**{"min_free": 0} | settings)))


def commit(number, columns=0):
    """100 tracks and one event. Each further column adds 800 bytes that do not compress."""
    event = number * ROWS + np.arange(ROWS)
    values = {f"value_{column}": np.random.default_rng([number, column]).random(ROWS) for column in range(columns)}
    tracks = pa.record_batch({"event": event, **values}, metadata={"field": "-1"})
    return Commit([encode_batch(tracks, "tracks"), encode_batch(tracks.slice(0, 1), "events")])


def events(folder):
    table = read_kept(folder)
    return table["event"].to_pylist() if table.num_rows else []


def runs_of_0_1_0(folder):
    """Unpacks `complete` and `killed`, which flesim 0.1.0 wrote with these options:

    --set 'simulation.centrality=[0.7,0.8]' --set slice_tracks=300 --set store.segment=30kB --set report=false
    and --events 200 --rate max, or --events 2000 --rate 50Hz until SIGKILL. The secret and the contact are removed.
    """
    return unpacked("runs-0.1.0.tar.xz", folder)


def files_of_0_1_0(folder):
    """Unpacks what these commands of flesim 0.1.0 wrote, less the truth tables beside the tracks:

    simulate --events 4 --seed 1 --field-tesla -0.8 --set 'simulation.centrality=[0.6,0.7]'
        --set simulation.yields.lambda=200 --out tracks.parquet, and the same for tracks.csv and tracks.root
    find tracks.parquet --out candidates.parquet
    train --events 1500 --features chi2_geo,l_over_dl,chi2_topo --out mlp.zip, and with --recipe bdt for bdt.zip
    pid simulate --training 2 --validation 1 --test 2 --out pid
    """
    return unpacked("files-0.1.0.tar.xz", folder)


def unpacked(name, folder):
    with tarfile.open(Path(__file__).with_name(name)) as archive:
        archive.extractall(folder, filter="data")
    return folder


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def zero_block(path):
    """The second block of 4 kB, or all of a file that has none."""
    content = bytearray(path.read_bytes())
    block = slice(4096, 8192) if len(content) >= 8192 else slice(0, len(content))
    content[block] = bytes(block.stop - block.start)
    path.write_bytes(content)


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def empty(path):
    path.write_bytes(b"")
