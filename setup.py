"""Builds the top-level folders into the one package `flesim`. All else is in pyproject.toml.

The links in flesim/ are for editors and type checkers. A build does not follow them, since Windows checkouts have none.
"""

from setuptools import find_packages, setup

FOLDERS = ("stream", "producers", "consumers", "configs")
TREES = [f"{folder}*" for folder in FOLDERS]

setup(
    package_dir={"flesim": "flesim"} | {f"flesim.{folder}": folder for folder in FOLDERS},
    packages=[
        *find_packages(include=["flesim*"], exclude=[f"flesim.{tree}" for tree in TREES]),
        *(f"flesim.{package}" for package in find_packages(include=TREES)),
    ],
)
