import numpy as np
import pyarrow as pa
import pytest

from flesim.stream.data.field import Dipole, Uniform
from flesim.stream.errors import BadInput
from flesim.stream.io.fields import FieldSettings, field_for, field_notes
from flesim.stream.io.formats import decoded, encoded
from flesim.stream.io.tables import write_table

ACROSS, ALONG = np.linspace(-50, 50, 21), np.r_[-10:40:2.5, 40:121:4]


def dipole_map(x=ACROSS[::10], y=ACROSS, z=ALONG, factor=1.0):
    points = [axis.ravel() for axis in np.meshgrid(x, y, z)]
    table = pa.table([*points, *Dipole(factor).at(*points)], names=["X", "Y", "Z", "Bx", "By", "Bz"])
    return table.take(np.random.default_rng(0).permutation(len(table)))


def test_settings_name_one_field():
    assert FieldSettings().build() == Dipole()
    assert FieldSettings(scale=0.5).build() == Dipole(0.5)
    assert FieldSettings(tesla=0).build() == Uniform(0)
    with pytest.raises(ValueError, match="name one field"):
        FieldSettings(tesla=1, scale=2)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_map_in_any_order_gives_the_field_it_was_made_from(tmp_path, suffix):
    write_table(tmp_path / f"map.{suffix}", dipole_map())
    field = FieldSettings(map=tmp_path / f"map.{suffix}", scale=-2).build()
    x, y, z = np.random.default_rng(1).uniform(0, 1, (3, 5, 40)) * np.array([40, -40, 110])[:, None, None]
    np.testing.assert_allclose(field.at(x, y, z), Dipole(-2).at(x, y, z), atol=0.006)
    np.testing.assert_allclose(field.at(x, y, z + 500), field.at(x, y, np.full_like(z, 120)))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (dipole_map()[1:], "not a whole grid"),
        (dipole_map()[:0], "not a whole grid"),
        (dipole_map(y=ACROSS[10:]), "y from 0 to 50"),
        (dipole_map(z=ALONG / 100), "positions in cm"),
        (dipole_map(factor=10), "kilogauss"),
        (dipole_map(factor=np.nan), "no finite by"),
        (dipole_map().drop_columns("Bz"), "lacks the column bz"),
    ],
)
def test_a_map_that_would_be_misread_is_refused(tmp_path, table, cause):
    write_table(tmp_path / "map.parquet", table)
    with pytest.raises(BadInput, match=cause):
        FieldSettings(map=tmp_path / "map.parquet").build()


def test_a_field_is_never_guessed():
    with pytest.raises(BadInput, match=r"t\.csv does not record its magnetic field.*--field-tesla"):
        field_for(FieldSettings(), {}, "t.csv")
    assert field_for(FieldSettings(tesla=0), {}, "t.csv").build() == Uniform(0)
    assert field_for(FieldSettings(), field_notes(FieldSettings()), "t.csv").build() == Dipole()


def test_a_named_field_wins_over_the_recorded_one_aloud():
    with pytest.warns(UserWarning, match="records the dipole at scale 1, but a uniform By of -1 T is used"):
        assert field_for(FieldSettings(tesla=-1), field_notes(FieldSettings()), "t.csv").tesla == -1


def test_a_recorded_map_must_be_unchanged(tmp_path):
    path = tmp_path / "my map, no. 1&2.csv"
    path.write_text("before")
    notes = decoded(encoded(field_notes(FieldSettings(map=path))))
    assert field_for(FieldSettings(), notes, "t.csv").map == path
    path.write_text("after")
    with pytest.raises(BadInput, match="has changed"):
        field_for(FieldSettings(), notes, "t.csv")
