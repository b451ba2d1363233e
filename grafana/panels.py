"""The selectors, panel kinds and frame that both dashboards are built from."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = TypeVar("Panel", stat.Panel, table.Panel, timeseries.Panel)
AnyPanel = stat.Panel | table.Panel | timeseries.Panel
Steps = dict[float | None, str]
"""Colours by the value from which they apply. None is the lowest."""

# Grafana's own dollar unit would show an exact $1,784.12 as $1.78K.
DOLLARS, SHARE, TOKENS, DURATION = "prefix:$", "percentunit", "locale", "s"
NEUTRAL: Steps = {None: "text"}

_SOURCE = style.DataSourceRef(type_val="prometheus", uid="${datasource}")
_TARGET_LABELS = ("job", "instance")
_CALL_LABELS = ("team", "agent", "backend", "model")


def own(name: str, *matchers: str) -> str:
    """Select a metric that belongs to a sidecar or a budget."""
    return f"agentfuel_{name}{{{', '.join([*_chosen(_TARGET_LABELS), *matchers])}}}"


def calls(name: str, *matchers: str) -> str:
    """Select a metric that has the labels of a call."""
    return own(name, *_chosen(_CALL_LABELS), *matchers)


def _chosen(labels: Sequence[str]) -> list[str]:
    return [f'{label}=~"${label}"' for label in labels]


def rate(selector: str, by: str = "", window: str = "$__rate_interval") -> str:
    return f"sum by ({by}) (rate({selector}[{window}]))"


def increase(selector: str) -> str:
    """The growth over the dashboard's whole range."""
    return f"sum(increase({selector}[$__range]))"


def labelled(expression: str, label: str, value: str) -> str:
    return f'label_replace({expression}, "{label}", "{value}", "", "")'


def or_none(expression: str, label: str) -> str:
    """Name the series of calls made outside any agent or team, which Grafana would call "Value"."""
    return f'label_replace({expression}, "{label}", "(none)", "{label}", "")'


def query(expression: str, legend: str = "__auto") -> prometheus.Dataquery:
    for label in ("agent", "team"):
        if f"{{{{{label}}}}}" in legend:
            expression = or_none(expression, label)
    return prometheus.Dataquery().datasource(_SOURCE).expr(expression).legend_format(legend).range()


def _thresholds(steps: Steps) -> dashboard.ThresholdsConfig:
    levels = [model.Threshold(value=value, color=colour) for value, colour in steps.items()]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(levels)


def words(meanings: dict[Any, tuple[str, str]]) -> list[Any]:
    """Show each of these values as a text in a colour."""
    results = {str(value): model.ValueMappingResult(text, colour) for value, (text, colour) in meanings.items()}
    return [model.ValueMap(options=results)]


def settings(**properties: Any) -> list[model.DynamicConfigValue]:
    """A field override. `custom_x` stands for Grafana's `custom.x`."""
    return [model.DynamicConfigValue(name.replace("_", "."), value) for name, value in properties.items()]


def colour(name: str) -> list[model.DynamicConfigValue]:
    return settings(color={"mode": "fixed", "fixedColor": name})


def _panel(panel: Panel, title: str, about: str, empty: str, queries: Sequence[prometheus.Dataquery]) -> Panel:
    for letter, target in zip("ABCDEFGHIJ", queries, strict=False):
        panel.with_target(target.ref_id(letter))
    return panel.title(title).description(about).datasource(_SOURCE).no_value(empty)


def figure(title: str, about: str, expression: str, unit: str, empty: str, steps: Steps = NEUTRAL) -> stat.Panel:
    """One present value."""
    return (
        _panel(stat.Panel(), title, about, empty, [query(expression).instant()])
        .unit(unit)
        # The text for no value takes the lowest colour, and must not be a reassuring green.
        .thresholds(_thresholds({None: "text", -1: steps[None]} | {at: shade for at, shade in steps.items() if at}))
        .graph_mode(style.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .text(common.VizTextDisplayOptions().value_size(30))
        .span(4)
        .height(3)
    )


def graph(title: str, about: str, unit: str, empty: str, *queries: prometheus.Dataquery) -> timeseries.Panel:
    """Lines over time."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI).sort(style.SortOrder.DESCENDING)
    return (
        _panel(timeseries.Panel(), title, about, empty, queries)
        .unit(unit)
        .min(0)
        # Model calls are few and far between. At a step of one scrape, a day's graph is all spikes.
        .max_data_points(120)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
        .line_width(2)
        .show_points(style.VisibilityMode.NEVER)
        .legend(legend.placement(style.LegendPlacement.BOTTOM))
        .tooltip(tooltip)
    )


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    # With lines, a thin series on top would outline the whole stack in its own colour.
    return panel.stacking(common.StackingConfig().mode(style.StackingMode.NORMAL)).fill_opacity(80).line_width(0)


def ruled(panel: timeseries.Panel, steps: Steps) -> timeseries.Panel:
    """Draw a dashed line at each step."""
    dashed = common.GraphThresholdsStyleConfig().mode(style.GraphThresholdsStyleMode.DASHED)
    return panel.thresholds(_thresholds({None: "transparent", **steps})).thresholds_style(dashed)


class Column(NamedTuple):
    """A table's column of values, with its field override."""

    title: str
    expression: str
    override: list[model.DynamicConfigValue]


def column(title: str, expression: str, unit: str, width: int, steps: Steps = NEUTRAL, **more: Any) -> Column:
    """Figures, in a column `width` pixels wide."""
    cell, levels = {"type": "color-text"}, _thresholds(steps).build()
    return Column(
        title, expression, settings(unit=unit, thresholds=levels, custom_cellOptions=cell, custom_width=width, **more)
    )


def bar(title: str, expression: str, unit: str, steps: Steps, **more: Any) -> Column:
    """Bars from 0 to `max`, or else to the largest value. They share the width that is left with the labels."""
    cell, levels = {"type": "gauge", "mode": "basic", "valueDisplayMode": "text"}, _thresholds(steps).build()
    return Column(
        title,
        expression,
        settings(unit=unit, thresholds=levels, custom_cellOptions=cell, min=0, fieldMinMax=True, **more),
    )


def rows(title: str, about: str, empty: str, labels: dict[str, int], *columns: Column) -> table.Panel:
    """A row for each set of `labels` (with widths in pixels, or 0 to stretch), highest first by the first column."""
    queries = [query(each.expression).instant().format(PromQueryFormat.TABLE) for each in columns]
    panel = _panel(table.Panel(), title, about, empty, queries).cell_height(style.TableCellHeight.SM).min_width(80)
    names = {label: label.capitalize() for label in labels}
    # Grafana leaves the query's letter out of the name when only one query answers.
    names["Value"] = columns[0].title
    names |= {f"Value #{letter}": each.title for letter, each in zip("ABCDEFGHIJ", columns, strict=False)}
    order = {name: index for index, name in enumerate(names)}
    arrange = {"excludeByName": {"Time": True}, "indexByName": order, "renameByName": names}
    panel.with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
    panel.with_transformation(model.DataTransformerConfig(id_val="organize", options=arrange))
    # A cell without a value would otherwise show the text meant for an empty table.
    for label, width in labels.items():
        panel.override_by_name(names[label], settings(noValue="-", **({"custom_width": width} if width else {})))
    for each in columns:
        panel.override_by_name(each.title, [*settings(noValue="-"), *each.override])
    return panel.sort_by([common.TableSortByFieldState().display_name(columns[0].title).desc(True)])


def _variable(label: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(_SOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        # Also matches series without the label, such as calls that belong to no team.
        .all_value(".*")
        .current(model.VariableOption(text="All", value="$__all"))
    )


def board(uid: str, title: str, about: str, source: str, *parts: str | AnyPanel) -> model.Dashboard:
    """Lay out `parts`, where a string starts a row. The metric `source` gives the variables their values."""
    others = dashboard.DashboardLink("agentfuel").type(model.DashboardLinkType.DASHBOARDS).tags(["agentfuel"])
    builder = (
        dashboard.Dashboard(f"agentfuel / {title}")
        .uid(uid)
        .description(about)
        .tags(["agentfuel"])
        .time("now-1h", "now")
        .refresh("30s")
        .timezone("browser")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_variable("job", "agentfuel_build_info"))
        .with_variable(_variable("instance", 'agentfuel_build_info{job=~"$job"}'))
    )
    for label in _CALL_LABELS:
        builder.with_variable(_variable(label, own(source)))
    for number, part in enumerate(parts, 1):
        if isinstance(part, str):
            builder.with_row(dashboard.Row(part).id(number))
        else:
            builder.with_panel(part.id(number))
    return builder.build()
