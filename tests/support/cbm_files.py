"""Files laid out as UniGen, AnalysisTree and CbmRoot write theirs."""

import math
import struct

import awkward as ak
import numpy as np
import uproot

from flesim.stream.data.tracks import COVARIANCE, STATE
from tests.support.files_samples import NUCLEON, Y_CM


def part(version, *members):
    body = struct.pack(">H", version) + b"".join(members)
    return struct.pack(">I", 0x4000_0000 | len(body)) + body


def text(words):
    size = bytes([len(words)]) if len(words) < 255 else struct.pack(">BI", 255, len(words))
    return size + words.encode()


def add_object(file, name, kind, data):
    """uproot has no public way to write a class that it does not know."""
    file._cascading.add_object(file.file.sink, kind, name, "", data, len(data))


def add_tree(file, name, branches):
    counters = iter(range(len(branches)))
    types = {key: ak.Array(values).type.content for key, values in branches.items()}
    names = {key: f"n{next(counters)}" for key in branches}
    file.mktree(name, types, counter_name=names.get).extend({key: ak.Array(value) for key, value in branches.items()})


def write_unigen(path, collisions, target_rapidity=-Y_CM, run=True, **changes):
    """`collisions` are those of `lab_collisions`. `changes` replace the event's or the particles' members."""
    counts = [len(collision) for collision in collisions]
    pdg, mass, px, py, pz = np.array([(*kind[:2], *p) for one in collisions for kind, *p in one]).reshape(-1, 5).T
    energy = np.sqrt(mass**2 + px**2 + py**2 + pz**2)
    cosh, sinh = math.cosh(target_rapidity), math.sinh(target_rapidity)
    floats = {"fPx": px, "fPy": py, "fPz": cosh * pz + sinh * energy, "fE": cosh * energy + sinh * pz}
    ints = {"fIndex": [row for count in counts for row in range(count)], "fPdg": pdg, "fParent": -1, "fDecay": 0}
    branches = {"fEventNr": np.arange(1, len(counts) + 1), "fStepNr": [0] * len(counts), "fNpa": counts}
    branches = {f"event.{name}": np.array(changes.get(name, values), "i4") for name, values in branches.items()}
    for members, kind in ((floats | {"fWeight": 1}, "f4"), (ints, "i4")):
        for name, values in members.items():
            flat = np.broadcast_to(changes.get(name, values), len(pdg)).astype(kind)
            branches[f"event.fParticles.{name}"] = ak.unflatten(flat, counts)
    with uproot.recreate(path) as file:
        add_tree(file, "events", branches)
        if run:
            beam, target = (NUCLEON * math.sinh(target_rapidity + gap) for gap in (2 * Y_CM, 0))
            numbers = struct.pack(">iifiifffifffi", 197, 79, beam, 197, 79, target, 0, 14, -1, 0, 0, 6000, len(counts))
            named = part(1, struct.pack(">HII", 1, 0, 0), text("run"), text("Run Header"))
            add_object(file, "run", "URun", part(1, named, text("UrQMD"), text("op 0 " * 80), text(""), numbers))


def memberwise(*members):
    return part(0x400A, struct.pack(">HI", 0, 0x0B5FB752), *members)


def configuration(branches, library):
    """`branches` has each one's names of ints and of floats. `library` is AnalysisTree's version: 1, 2.3 or 2.5."""

    def names_map(names):
        places = sorted(({"id": -8} | {name: place for place, name in enumerate(names)}).items() if names else ())
        values = [struct.pack(">h", place) for _, place in places]
        values = values if library == 1 else [part(1, value, part(10, text("title"))) for value in values]
        keys = [part(10, *(text(name) for name, _ in places))] if places else []
        return b"".join([struct.pack(">I", len(places)), *keys, *values])

    count = struct.pack(">I", len(branches))
    vectors = {name: [*own, *[[]] * (2 if library == 2.5 else 1)] for name, own in branches.items()}
    if library == 1:
        sizes = bytes(2 * len(branches))
        maps = [memberwise(*map(names_map, kind)) + sizes for kind in zip(*vectors.values(), strict=True)]
        stored = part(0x4009, struct.pack(">H", 1), count, *maps, part(9, *map(text, branches)))
    else:
        configs = [
            part(
                5 if library == 2.5 else 3,
                *(part(2, memberwise(names_map(names)), bytes(2)) for names in own),
                part(10, text(name)),
                bytes(12),
            )
            for name, own in vectors.items()
        ]
        stored = memberwise(count, bytes(8 * len(branches)), *configs)
    return part(1 if library == 1 else 4, struct.pack(">HII", 1, 0, 0), part(10, text("rTree")), stored)


def write_analysis_tree(path, collections, matchings=None, library=2.3):
    """Each collection has its channels' `counts` by event, `ints` and `floats` by name, and members such as `pid_`.
    A matching has a dict for each event."""
    branches = {}
    for name, own in collections.items():
        counts = own["counts"]
        flat = {"id_": np.concatenate([np.arange(count) for count in counts])}
        flat |= {key: np.asarray(values) for key, values in own.items() if key.endswith("_")}
        for vector, kind in (("ints", "i4"), ("floats", "f4")):
            if own.get(vector):
                flat[f"{vector}_"] = np.stack(list(own[vector].values()), axis=1).astype(kind)
        branches |= {f"{name}.channels_.{key}": ak.unflatten(values, counts) for key, values in flat.items()}
    for name, events in (matchings or {}).items():
        lists = {"match_.first": [sorted(pairs) for pairs in events]}
        lists["match_.second"] = [[pairs[own] for own in sorted(pairs)] for pairs in events]
        if library == 2.5:
            offsets = [np.searchsorted(own, range(own[-1] + 2 if own else 0)).tolist() for own in lists["match_.first"]]
            lists = {key: [[]] * len(events) for key in lists} | {"offsets_": offsets, "ids2_": lists["match_.second"]}
        for key, values in lists.items():
            flat = np.array([value for event in values for value in event], "i4")
            branches[f"{name}.{key}"] = ak.unflatten(flat, list(map(len, values)))
    names = {name: [list(own.get(vector, ())) for vector in ("ints", "floats")] for name, own in collections.items()}
    with uproot.recreate(path) as file:
        add_tree(file, "rTree", branches)
        add_object(file, "Configuration", "AnalysisTree::Configuration", configuration(names, library))


def track_fields(tracks):
    """The floats of CbmRoot's VtxTracks."""
    fields = {"vtx_chi2": np.zeros(len(tracks))} | {name: tracks[name].to_numpy() for name in STATE}
    return fields | {f"cov{number}": tracks[name].to_numpy() for number, name in enumerate(COVARIANCE, 1)}


def cbmroot_map_text(symmetry, axes, field):
    """`axes` are the ends and the points of each, and `field` gives the components at x, y and z."""
    points = np.meshgrid(*(np.linspace(*axis) for axis in axes), indexing="ij")
    rows = [*axes, *np.reshape(field(*points), (3, -1)).T]
    return "\n".join([symmetry, *(" ".join(f"{value:.9g}" for value in row) for row in rows), ""])


def write_cbmroot_map(path, kind, axes, field):
    """The same in ROOT, where `kind` is the symmetry's number."""
    ends, counts = [end for axis in axes for end in axis[:2]], [axis[2] for axis in axes]
    components = field(*np.meshgrid(*(np.linspace(*axis) for axis in axes), indexing="ij"))
    tags = [b"\xff\xff\xff\xffTArrayF\0", *[b"\x80\0\0\xaa"] * 2]
    arrays = [
        tag + struct.pack(">I", b.size) + b.astype(">f4").tobytes() for tag, b in zip(tags, components, strict=True)
    ]
    pointers = [struct.pack(">I", 0x4000_0000 | len(array)) + array for array in arrays]
    with uproot.recreate(path) as file:
        grid = struct.pack(">i6d3i", kind, *ends, *counts)
        add_object(file, "field", "CbmFieldMapData", part(1, part(1, text("field")), grid, *pointers))
