import json
import warnings

import pytest
import yaml

# Grafana's file provisioning reads the classic dashboard model, of which the SDK warns.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from flesim.monitoring.__main__ import FOLDER, files


def test_the_committed_dashboards_are_current():
    committed = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.iterdir()}
    assert committed == files(), "run python -m flesim.monitoring"


@pytest.mark.parametrize("name", ["stream.json", "physics.json", "gluex.json"])
def test_panels_use_the_provisioned_source_explain_themselves_and_tile_the_page(name):
    (source,) = yaml.safe_load((FOLDER.parent / "provisioning/datasources/prometheus.yml").read_text())["datasources"]
    dashboard = json.loads(files()[name])
    assert "__inputs" not in dashboard
    cells = []
    for panel in dashboard["panels"]:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        cells += [(column, row) for column in range(x, x + width) for row in range(y, y + height)]
        if panel["type"] != "row":
            assert panel["description"]
            assert {each["datasource"]["uid"] for each in (panel, *panel["targets"])} == {source["uid"]}
    assert sorted(cells) == [(column, row) for column in range(24) for row in range(len(cells) // 24)]
