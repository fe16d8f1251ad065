"""Small tracks tables and generator files, made afresh, and a seeded way to damage any file."""

import bz2
import gzip
import lzma
import math

import numpy as np
import pyarrow as pa
from scipy.optimize import brentq

from flesim.stream.data.tracks import COVARIANCE, PRIMARY_VERTEX, STATE

NUCLEON = 0.938272089
BEAM_MOMENTUM = 12.0
Y_CM = math.asinh(BEAM_MOMENTUM / NUCLEON) / 2
COMPRESSORS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}

# PDG code, mass, charge, and UrQMD's type and twice the isospin's third component
SPECIES = [
    (2212, 0.938, 1, 1, 1),
    (2112, 0.938, 0, 1, -1),
    (211, 0.138, 1, 101, 2),
    (-211, 0.138, -1, 101, -2),
    (3122, 1.116, 0, 27, 0),
    (-3122, 1.116, 0, -27, 0),
    (-321, 0.494, -1, -106, -1),
    (-311, 0.494, 0, -106, 1),
    (3312, 1.315, -1, 49, -1),
    (3222, 1.192, 1, 40, 2),
]


def random_tracks(events=20, mean_tracks=6, seed=0):
    """Every column of a tracks table, with no physics in the numbers. `x` is the row's own number."""
    rng = np.random.default_rng(seed)
    event = np.repeat(np.arange(events) * 3 - 4, 1 + rng.poisson(mean_tracks - 1, events))
    rows = len(event)
    columns = {"event": event, "time": np.round(event * 100.0 + rng.uniform(0, 5, rows), 3)}
    columns |= {name: rng.normal(size=rows).astype("f4") for name in (*STATE, *COVARIANCE)}
    columns["x"] = np.arange(rows, dtype="f4")
    columns |= {name: np.sin(event + place).astype("f4") ** 2 for place, name in enumerate(PRIMARY_VERTEX)}
    columns["tof_m2"] = pa.array(rng.random(rows, "f4"), mask=rng.random(rows) < 0.5)
    columns |= {"mc_pdg": rng.choice([211, 2212], rows), "mc_mother": rng.integers(-1, 3, rows)}
    return pa.table(columns | {"mc_mother_pdg": rng.choice([0, 3122], rows)})


def lab_collisions(count=3, particles=12, seed=0):
    """Each a list of (species, px, py, pz) in the laboratory."""
    rng = np.random.default_rng(seed)
    return [
        [
            (SPECIES[row % len(SPECIES)], *rng.normal(0, 0.35, 2), rng.uniform(1, 6))
            for row in range(particles + collision)
        ]
        for collision in range(count)
    ]


def nuclear_collisions(count, nuclei=(197, 197), beam=BEAM_MOMENTUM, share=0.5, spectators=True, whole=True, seed=0):
    """As `lab_collisions`, of a beam and a target nucleus of which that share of the smaller takes part.

    The participants make a fireball of nucleons and pions, stretched along the beam. If `whole` it conserves
    four-momentum, as a transport model does; otherwise each particle is drawn by itself, as in a thermal toy.
    """
    rng, y_beam = np.random.default_rng(seed), math.asinh(beam / NUCLEON)
    collisions = []
    for _ in range(count):
        fewest = max(1, round(share * min(nuclei) * rng.uniform(0.7, 1)))
        taking_part = [min(size, round(fewest * (size / min(nuclei)) ** (1 / 3))) for size in nuclei]
        energy = NUCLEON * (taking_part[0] * math.cosh(y_beam) + taking_part[1])
        y_fireball = math.atanh(taking_part[0] * beam / energy)
        mass, baryons = energy / math.cosh(y_fireball), sum(taking_part)
        pions = int((mass - baryons * NUCLEON) / 1.1 * rng.uniform(0.8, 1))
        species = [SPECIES[row % 2] for row in range(baryons)] + [SPECIES[2 + row % 2] for row in range(pions)]
        momenta = _fireball(np.array([one[1] for one in species]), mass, y_beam, whole, rng)
        particles = [(one, *seen_from(-y_fireball, one[1], *p)[1:]) for one, p in zip(species, momenta, strict=True)]
        for size, gone, rapidity in zip(nuclei, taking_part, (y_beam, 0), strict=True):
            fermi = rng.normal(0, 0.1, (size - gone if spectators else 0, 3))
            for row, p in enumerate(fermi - fermi.sum(axis=0) / max(len(fermi), 1)):
                particles.append((SPECIES[row % 2], *seen_from(-rapidity, 0.938, *p)[1:]))
        collisions.append(particles)
    return collisions


def _fireball(masses, total, y_beam, whole, rng):
    def drawn():
        return rng.normal(size=(len(masses), 3)) * np.sqrt(masses)[:, None] * [1, 1, 0.6 * y_beam + 0.3]

    momenta = drawn()
    momenta -= momenta.mean(axis=0)
    scale = brentq(lambda scale: np.sqrt(masses**2 + scale**2 * (momenta**2).sum(axis=1)).sum() - total, 0, 1e4)
    return scale * (momenta if whole else drawn())


def seen_from(rapidity, mass, px, py, pz):
    """(E, px, py, pz) for an observer with that rapidity in the laboratory."""
    transverse = math.sqrt(mass**2 + px**2 + py**2)
    own = math.asinh(pz / transverse) - rapidity
    return transverse * math.cosh(own), px, py, transverse * math.sinh(own)


def urqmd_text(collisions, rapidity=Y_CM, times=(200,)):
    betas = "".join(f"{math.tanh(rapidity - y):11.7f}" for y in (Y_CM, 0, 2 * Y_CM))
    lines = []
    for number, particles in enumerate(collisions, 1):
        lines += [
            "UQMD   version:       30400   1000  30400  output_file  14",
            "projectile:  (mass, char)  197  79   target:  (mass, char)  197  79 ",
            f"transformation betas (NN,lab,pro)   {betas}",
            "impact_parameter_real/min/max(fm):    1.00  0.00  3.00  total_cross_section(mbarn):     282.74",
            "equation_of_state:    0  E_lab(GeV/u): 0.1110E+02  sqrt(s)(GeV): 0.4934E+01  p_lab(GeV/u): 0.1200E+02",
            f"event# {number:9} random seed:  1234567890 (auto)   total_time(fm/c):  {times[-1]:7} "
            f"Delta(t)_O(fm/c):  {times[0]:11.3f}",
            *["op" + "  0  " * 15] * 3,
            *["pa" + " 0.1000E+01  " * 12] * 4,
            "pvec: r0   rx   ry   rz   p0   px   py   pz   m   ityp 2i3 chg lcl#  ncl or",
        ]
        for time in times:
            present = particles if time == times[-1] else particles[:2]
            lines += [f"{len(present):12}{time:12}", f"{7:8}" * 8]
            for (_, mass, charge, ityp, isospin), *momentum in present:
                reals = "".join(f"{x:16.8E}" for x in (time, 1, 2, 3, *seen_from(rapidity, mass, *momentum), mass))
                lines.append(f"{reals}{ityp:11}{isospin:3}{charge:3}{5:9}{2:5}{20:4}")
    return "\n".join(lines) + "\n"


def oscar_text(collisions, rapidity=Y_CM, extended=False):
    more = " ncoll form_time xsecfac proc_id_origin proc_type_origin time_last_coll pdg_mother1 pdg_mother2"
    lines = [
        f"#!OSCAR2013{'Extended' * extended} particle_lists t x y z mass p0 px py pz pdg ID charge{more * extended}",
        f"# Units: fm fm fm fm GeV GeV GeV GeV GeV none none e{' none fm none none none fm none none' * extended}",
    ]
    for number, particles in enumerate(collisions):
        label = f"# event {number}{' ensemble 0' * extended}"
        blocks = [("in", particles[:2]), ("out", particles[:3])] * extended + [("out", particles)]
        for word, present in blocks:
            lines.append(f"{label} {word} {len(present)}")
            for row, ((pdg, mass, charge, *_), *momentum) in enumerate(present):
                four = " ".join(f"{x:.9g}" for x in seen_from(rapidity, mass, *momentum))
                lines.append(f"200 1 2 3 {mass} {four} {pdg} {row} {charge}{' 1 0.5 1 7 2 9.5 0 0' * extended}")
        lines.append(f"{label} end 0 impact   1.000 scattering_projectile_target yes")
    return "\n".join(lines) + "\n"


def write_hepmc(path, collisions, rapidity=Y_CM, beams=True, mev=False, weights=None):
    """By the HepMC3 library itself. Every Ξ⁻ decays in the record, and so does its Λ."""
    import pyhepmc

    def particle(pdg, status, mass, *momentum):
        energy, *vector = (x * (1000 if mev else 1) for x in seen_from(rapidity, mass, *momentum))
        return pyhepmc.GenParticle((*vector, energy), pdg, status)

    def vertex(event, incoming, outgoing):
        point = pyhepmc.GenVertex((0, 0, len(event.vertices) % 2, 0))
        for one in incoming:
            point.add_particle_in(one)
        for one in outgoing:
            point.add_particle_out(one)
        event.add_vertex(point)

    run = pyhepmc.GenRunInfo()
    run.weight_names = [str(place) for place in range(len(weights[0]) if weights else 0)]
    with pyhepmc.open(path, "w") as file:
        for number, particles in enumerate(collisions):
            event = pyhepmc.GenEvent(pyhepmc.Units.MEV if mev else pyhepmc.Units.GEV, pyhepmc.Units.MM)
            if weights:
                event.run_info, event.weights = run, weights[number]
            nuclei = [particle(1000791970, 4 if beams else 11, 197 * NUCLEON, 0, 0, 197 * p) for p in (12, 0)]
            made = [particle(pdg, 2 if pdg == 3312 else 1, mass, *p) for (pdg, mass, *_), *p in particles]
            vertex(event, nuclei, made)
            for cascade in (one for one in made if one.pid == 3312):
                hyperon = particle(3122, 2, 1.116, 0, 0, 2)
                vertex(event, [cascade], [hyperon, particle(-211, 1, 0.14, 0, 0, 1)])
                vertex(event, [hyperon], [particle(2212, 1, 0.938, 0, 0, 2), particle(-211, 1, 0.14, 0, 0, 1)])
            file.write(event)


def damaged(data, rng):
    """One of the things that befall files, at a random place."""
    at, length = int(rng.integers(len(data))), int(rng.integers(1, 40))
    words = [b"nan", b"-1", b"1e999", b"9" * 30, b"\n", b"\r", b" ", b",", b";", b'"', b"#", b"\xff", b"\0", b"*****"]
    match rng.integers(6):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + data[at + length :]
        case 2:
            return data[:at] + bytes([int(rng.integers(256))]) + data[at + 1 :]
        case 3:
            return data[:at] + words[rng.integers(len(words))] + data[at + int(rng.integers(4)) :]
    lines = data.split(b"\n")
    one, other = rng.integers(len(lines), size=2)
    lines[one : one + int(rng.integers(2))] = [lines[other]] * int(rng.integers(2))
    return b"\n".join(lines)
