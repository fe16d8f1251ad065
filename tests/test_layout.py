import ast
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from pkgutil import resolve_name

CHECKOUT = Path(__file__).parents[1]
FOLDERS = ("flesim", "stream", "producers", "consumers")


def test_no_two_public_classes_share_a_name():
    homes = defaultdict(set)
    for path in (path for folder in FOLDERS for path in (CHECKOUT / folder).rglob("*.py")):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].add(path.resolve())
    assert len(homes) > 200
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_a_user_s_files_may_have_the_names_of_the_top_level_folders(tmp_path):
    for name in ("stream", "producers", "consumers", "configs"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(3)")
    script = "import flesim.config; flesim.read_tracks; print(flesim.config.load_settings('fles').experiment)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "cbm\n"


def test_every_public_name_exists():
    names = re.findall(r"`(flesim\.[\w.]+)`", (CHECKOUT / "docs" / "api.md").read_text(encoding="utf-8"))
    assert len(names) > 10 and all(map(resolve_name, names))


def test_every_path_on_the_architecture_page_exists():
    page = (CHECKOUT / "docs" / "architecture.md").read_text(encoding="utf-8")
    present = [
        path.as_posix() + "/" * path.is_dir() for top in (*FOLDERS, "configs") for path in (CHECKOUT / top).rglob("*")
    ]
    named = [name for name in re.findall(r"`([\w/]+(?:\.py|\.yml|/))`", page) if not (CHECKOUT / name).exists()]
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in present)] == []
