import os
import shutil
from pathlib import Path

import pytest


def absent(reason):
    """Skips the test, except in CI, which has everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def reference_data():
    """A folder beside the checkout, of tracks that flesim did not simulate and what other fits make of them."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        absent(f"no reference data at {folder}")
    return folder


@pytest.fixture(scope="session")
def program():
    """Finds an outside program."""

    def find(name):
        path = shutil.which(name)
        if path is None:
            absent(f"{name} is not installed")
        return path

    return find
