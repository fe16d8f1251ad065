import re
from pathlib import Path

from flesim.stream.delivery import protocol, wire

PAGE = (Path(__file__).parents[3] / "docs" / "protocol.md").read_text(encoding="utf-8")


def test_the_page_lists_every_message_with_its_fields():
    rows = dict(re.findall(r"^\| `([A-Z]\w+)` \|(.*)$", PAGE, re.MULTILINE))
    assert rows.keys() == wire.KINDS.keys()
    for name, kind in wire.KINDS.items():
        assert set(kind.model_fields) <= set(re.findall(r"\w+", rows[name])), name
    assert f"version {protocol.VERSION}" in PAGE
