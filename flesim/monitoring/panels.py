"""The kinds of panel that the dashboards use. A dashboard is 24 columns wide."""

from collections.abc import Mapping
from string import ascii_uppercase

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, table, timeseries, trend
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat, QueryEditorMode

PROMETHEUS = style.DataSourceRef(type_val="prometheus", uid="prometheus")

Panel = stat.Panel | timeseries.Panel | bargauge.Panel | table.Panel | trend.Panel
Queries = Mapping[str, str]
"""PromQL, by legend."""


def figure(title: str, about: str, queries: Queries, unit: str, *, width: int = 4, bad: float | None = None) -> Panel:
    """The present value, in red from `bad` upward. With the unit `name`, the legend in its place."""
    steps = [model.Threshold(color="text")] + ([] if bad is None else [model.Threshold(value=bad, color="red")])
    return (
        _panel(stat.Panel(), title, about, queries, "none" if unit == "name" else unit, width, instant=True)
        .height(4)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(style.BigValueGraphMode.NONE)
        .text_mode(style.BigValueTextMode.NAME if unit == "name" else style.BigValueTextMode.AUTO)
        .no_value("–")
    )


def history(
    title: str, about: str, queries: Queries, unit: str, *, width: int = 12, stacked: bool = False, log: bool = False
) -> Panel:
    panel = _graph(_panel(timeseries.Panel(), title, about, queries, unit, width, instant=False), log)
    if stacked:
        panel.stacking(common.StackingConfig().mode(style.StackingMode.NORMAL)).fill_opacity(50)
    return panel


def bars(title: str, about: str, queries: Queries, unit: str, *, width: int = 12) -> Panel:
    """A labelled bar for each series' present value."""
    return (
        _panel(bargauge.Panel(), title, about, queries, unit, width, instant=True)
        .min(0)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("blue"))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .orientation(style.VizOrientation.HORIZONTAL)
        .display_mode(style.BarGaugeDisplayMode.BASIC)
    )


def matrix(title: str, about: str, query: str, rows: str, columns: str, unit: str, *, width: int = 12) -> Panel:
    """A table of a query that has two labels."""
    panel = _panel(table.Panel(), title, about, {"": query}, unit, width, instant=True, as_table=True)
    return panel.transformations(_pivot(rows, columns)).min_width(60)


def spectrum(title: str, about: str, query: str, bins: str, curves: str, *, log: bool = False) -> Panel:
    """Counts against the label `bins`, which holds numbers, with a curve for each value of the label `curves`."""
    x_field = f"{bins}\\{curves}"  # what the pivot calls its first column
    to_number = {"conversions": [{"targetField": x_field, "destinationType": "number"}]}
    return (
        _graph(_panel(trend.Panel(), title, about, {"": query}, "short", 12, instant=True, as_table=True), log)
        .transformations(
            [
                *_pivot(bins, curves),
                model.DataTransformerConfig(id_val="convertFieldType", options=to_number),
                model.DataTransformerConfig(id_val="sortBy", options={"sort": [{"field": x_field}]}),
            ]
        )
        .x_field(x_field)
        .override_by_name(
            x_field,
            [
                model.DynamicConfigValue("unit", "suffix: GeV"),
                model.DynamicConfigValue("decimals", 3),
                model.DynamicConfigValue("custom.scaleDistribution", {"type": "linear"}),
            ],
        )
        .line_interpolation(style.LineInterpolation.STEP_AFTER)
        .fill_opacity(15)
    )


def _pivot(rows: str, columns: str) -> list[model.DataTransformerConfig]:
    options = {"rowField": rows, "columnField": columns, "valueField": "Value", "emptyValue": "null"}
    return [model.DataTransformerConfig(id_val="groupingToMatrix", options=options)]


def _panel[Kind: (stat.Panel, timeseries.Panel, bargauge.Panel, table.Panel, trend.Panel)](
    panel: Kind, title: str, about: str, queries: Queries, unit: str, width: int, instant: bool, as_table: bool = False
) -> Kind:
    for letter, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(expression).editor_mode(QueryEditorMode.CODE)
        query = query.format(PromQueryFormat.TABLE) if as_table else query.legend_format(legend)
        panel.with_target((query.instant() if instant else query.range()).datasource(PROMETHEUS))
    return panel.title(title).description(about).datasource(PROMETHEUS).unit(unit).span(width).height(9)


def _graph[Graph: (timeseries.Panel, trend.Panel)](panel: Graph, log: bool) -> Graph:
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    panel.legend(legend.placement(style.LegendPlacement.BOTTOM))
    panel.tooltip(common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI).sort(style.SortOrder.DESCENDING))
    panel.line_width(2).show_points(style.VisibilityMode.NEVER)
    if log:
        return panel.scale_distribution(common.ScaleDistributionConfig().type(style.ScaleDistribution.LOG).log(10))
    return panel.axis_soft_min(0) if isinstance(panel, timeseries.Panel) else panel
