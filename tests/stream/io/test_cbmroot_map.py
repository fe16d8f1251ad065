import gzip

import numpy as np
import pytest

from flesim.stream.data.geometry import Target
from flesim.stream.errors import BadInput
from flesim.stream.io.fields import FieldSettings, field_for, field_notes
from tests.support.cbm_files import cbmroot_map_text, write_cbmroot_map

AXES = {
    "nosym": [(-60, 60, 5), (-40, 40, 3), (-90, 90, 7)],
    "sym2": [(0, 60, 3), (0, 40, 2), (-90, 90, 7)],
    "sym3": [(0, 60, 3), (0, 40, 2), (0, 90, 4)],
}


def dipole(x, y, z):
    """With a dipole's symmetries, and trilinear in each octant."""
    return np.array([1e-4 * x * y, -1 + 1e-3 * (abs(x) + 2 * abs(y) + 3 * abs(z)), 2e-4 * y * z])


TEXT = cbmroot_map_text("sym3", AXES["sym3"], dipole)
POINTS = np.random.default_rng(0).uniform(-1, 1, (3, 200)) * [[60], [40], [90]]


@pytest.mark.parametrize("symmetry", AXES)
def test_a_map_is_mirrored_scaled_and_placed_and_a_table_records_that(tmp_path, symmetry):
    (path := tmp_path / "field.dat").write_text(cbmroot_map_text(symmetry, AXES[symmetry], dipole))
    settings = FieldSettings(map=path, scale=0.5, origin_z=40)
    field, (x, y, z) = settings.build(Target(z=-4)), POINTS
    np.testing.assert_allclose(field.at(x, y, z + 44), 0.5 * dipole(x, y, z), atol=1e-8)
    assert not np.any(field.at(x + 121, y, z)) and not np.any(field.at(x, y, z - 140))
    assert field_for(FieldSettings(), field_notes(settings), "t.csv") == settings
    with pytest.warns(UserWarning, match="with its origin at z = 40 cm, but"):
        field_for(FieldSettings(map=path, scale=0.5), field_notes(settings), "t.csv")
    with pytest.raises(BadInput, match="has z from 110 to 290"):
        FieldSettings(map=path, origin_z=200).build()


@pytest.mark.parametrize(("kind", "symmetry"), list(enumerate(AXES, 1)))
def test_a_map_in_root_is_the_same_field(tmp_path, kind, symmetry):
    write_cbmroot_map(path := tmp_path / "field.root", kind, AXES[symmetry], dipole)
    np.testing.assert_allclose(FieldSettings(map=path).build().at(*POINTS), dipole(*POINTS), atol=1e-6)
    write_cbmroot_map(path, kind, AXES[symmetry], lambda *place: dipole(*place)[:, 1:])
    with pytest.raises(BadInput, match="damaged ROOT file: an array does not have its"):
        FieldSettings(map=path).build()
    write_cbmroot_map(path, 5, AXES[symmetry], dipole)
    with pytest.raises(BadInput, match="is of type 5"):
        FieldSettings(map=path).build()


def test_a_map_may_be_saved_in_other_ways(tmp_path):
    saved = "\ufeff# v22\n" + TEXT.upper().replace(" ", " \t").replace("\n", "\r\n\r\n").rstrip()
    (path := tmp_path / "field.dat.gz").write_bytes(gzip.compress(saved.encode()))
    np.testing.assert_allclose(FieldSettings(map=path).build().at(*POINTS), dipole(*POINTS), atol=1e-8)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (TEXT.replace("sym3", "sym1"), "line 1: expected one of nosym, sym2, sym3"),
        (TEXT.replace("0 40 2", "0 40 2.5"), "line 3: expected the least y"),
        (TEXT.replace("0 60 3", "10 60 3"), "line 2: expected x to start at 0"),
        (TEXT.replace("-0.82", "-0,82", 1), "line 7: expected Bx, By and Bz"),
        (TEXT.replace("0 -0.82", "-0.82", 1), "line 7: expected three numbers"),
        (TEXT.replace("-0.82", "nan", 1), "not finite at point 2"),
        (TEXT.rsplit("\n", 2)[0], "truncated: it has 23 of its 3 × 2 × 4 points"),
        (TEXT + "0 0 0\n" * 2, "line 29: expected the end"),
        ("sym3\n", "expected the least x"),
        ("sym3\n" + "0 100 1000\n" * 3, "reads up to 20,000,000"),
        ("sym3\n" + "0" * 2000, "line 2: expected a line of under 1000"),
        ("sym3" + "\n" * 2000, "at most 1000 empty lines"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_malformed_map_is_refused_with_its_line(tmp_path, text, fault):
    (path := tmp_path / "field.dat").write_text(text)
    with pytest.raises(BadInput, match=fault):
        FieldSettings(map=path).build()
