"""Lays the panels out as the JSON files that Grafana is provisioned with."""

import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from grafana_foundation_sdk.builders.dashboard import Dashboard, DashboardLink, QueryVariable, Row
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model

from flesim import configs
from flesim.monitoring import gluex, physics, stream, tracking
from flesim.monitoring.panels import PROMETHEUS, Panel

FOLDER = Path(configs.__file__).parent / "grafana" / "dashboards"
UNKNOWN = {"auto", "auto_count", "auto_min", "footer"}
"""Defaults of the SDK's that Grafana 12.2's schema lacks, as it does the placing of links in a menu."""


def files() -> dict[str, str]:
    channel = (
        QueryVariable("channel")
        .label("Channel")
        .datasource(PROMETHEUS)
        .query("label_values(flesim_candidates_total, channel)")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .current(model.VariableOption(selected=True, text="lambda", value="lambda"))
    )
    dashboards = {
        "stream": _dashboard("Stream", stream.rows()),
        "physics": _dashboard("Physics", physics.rows()).with_variable(channel),
        "tracking": _dashboard("Tracking", tracking.rows()),
        "gluex": _dashboard("GlueX", gluex.rows()),
    }
    return {f"{name}.json": _json(dashboard.uid(f"flesim-{name}")) for name, dashboard in dashboards.items()}


def _dashboard(title: str, rows: Mapping[str, Sequence[Panel]]) -> Dashboard:
    dashboard = (
        Dashboard(f"flesim: {title}")
        .tags(["flesim"])
        .refresh("5s")
        .time("now-5m", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(DashboardLink("flesim").type(model.DashboardLinkType.DASHBOARDS).tags(["flesim"]).keep_time(True))
    )
    identifiers = itertools.count(1)
    for heading, panels in rows.items():
        dashboard.with_row(Row(heading).id(next(identifiers)))
        for panel in panels:
            dashboard.with_panel(panel.id(next(identifiers)))
    return dashboard


def _json(dashboard: Dashboard) -> str:
    def known(members: dict[str, object]) -> dict[str, object]:
        return {key: value for key, value in members.items() if key not in UNKNOWN and value != "inControlsMenu"}

    plain = json.loads(json.dumps(dashboard.build(), cls=JSONEncoder), object_hook=known)
    return json.dumps(plain, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
        print(FOLDER / name)
