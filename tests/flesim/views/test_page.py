import json
import re

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from flesim.views import plots
from flesim.views.blocks import Chapter, Facts, KeyFigure, KeyFigures, Table, Text
from flesim.views.page import write_report
from flesim.views.units import number, percent, si, with_error

AWKWARD = r"_<script>document.title='ran'</script> $\nonsense$ {{ 7*7 }} & 名"


def every_block(name):
    edges = np.linspace(1.08, 1.2, 61)
    peak = 900 * np.exp(-0.5 * ((edges[1:] - 1.1157) / 0.003) ** 2)
    x = np.arange(1, 9)
    return [
        Text(name),
        Text(name, warning=True),
        KeyFigures([KeyFigure(name, "12.3 kHz", name, "good"), KeyFigure("Dropped", "0.2%", verdict="bad")]),
        Table([name, "Count", "Ratio", "Target"], [[name, np.int64(12345), 0.123456, np.True_], ["b", 0, None, False]]),
        plots.spectrum(edges, {name: peak + 20, "Signal": peak}, stacked=True, window=(1.11, 1.12), log_y=True),
        plots.curves([plots.Curve(name, x, x**2, x, "points"), plots.Curve("b", x, x, x / 4)], levels={name: 30}),
        plots.confusion([[90, 10], [0, 0]], [name[:24], "π⁻"], caption=name),
        plots.heat_map(x, x, np.arange(49).reshape(7, 7), log_z=True, z_label=name, x_label=name),
        plots.bars([name[:24], "b"], {name: [1, 200]}, errors={name: [0.5, 20]}, log_x=True, marks={name: 10}),
        Facts({name: name, "seed": 1, "replay": True}, title=name),
    ]


def test_a_browser_shows_every_block_from_the_one_file_and_users_text_as_text(tmp_path, program):
    path = write_report(tmp_path, AWKWARD, [Chapter(AWKWARD, every_block(AWKWARD))], subtitle=AWKWARD)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert page.title() == page.inner_text("h1") == page.inner_text("td") == AWKWARD
        assert page.locator("script").count() == 0
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        assert page.locator("tbody tr").first.inner_text().split("\t")[1:] == ["12,345", "0.1235", "✓ met"]
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def test_a_label_is_drawn_as_it_is_written():
    svg = plots.curves([plots.Curve("_a $b$", [1, 2], [1e-5, 1e-2])], log_y=True).svg.decode()
    drawn = [text.strip() for text in re.findall("<!-- (.*) -->", svg)]
    assert {"_a $b$", "10⁻⁵"} <= set(drawn)
    assert "mathdefault" not in svg


@pytest.mark.filterwarnings("error")
def test_an_empty_run_can_be_plotted():
    assert plots.spectrum([0, 1, 2], {"a": [0, 0]}, log_y=True).svg
    assert plots.curves([plots.Curve("a", [], [])], log_y=True).svg
    assert plots.heat_map([0, 1], [0, 1], [[0]], log_z=True).svg


def test_results_are_strict_json_with_a_version(tmp_path):
    write_report(tmp_path, "t", [], results={"a": np.arange(2), "b": {"c": np.float32("nan")}})
    assert json.loads((tmp_path / "results.json").read_text()) == {"format_version": 1, "a": [0, 1], "b": {"c": None}}


def test_numbers_read_well():
    assert [si(v, "Hz") for v in (0, 999.7, 12345, 1e7, None)] == ["0 Hz", "1 kHz", "12.3 kHz", "10 MHz", "–"]
    assert [si(v, "s") for v in (4.2e-5, 3600)] == ["42 µs", "3,600 s"]
    assert [number(v) for v in (1234567, 1234.56, 0.5, float("nan"))] == ["1,234,567", "1,235", "0.5", "–"]
    assert [percent(v) for v in (0.1234, 0.9997, 1)] == ["12.3%", "99.97%", "100%"]
    assert with_error(1.23456, 0.0412) == "1.235 ± 0.041"


def test_a_map_spans_its_edges_whatever_is_drawn_over_it():
    svg = plots.heat_map([100, 200], [300, 400], [[1]], overlays=[plots.Curve("a", [0, 900], [0, 900])]).svg.decode()
    drawn = set(re.findall("<!-- (.*) -->", svg))
    assert {"100", "200", "300", "400"} <= drawn
    assert "800" not in drawn
