"""The two kinds of panel that the dashboards use, and the shapes of query that recur."""

from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models.common import BigValueGraphMode, TooltipDisplayMode
from grafana_foundation_sdk.models.dashboard import DataSourceRef, Threshold, ThresholdsMode

PROMETHEUS = DataSourceRef(type_val="prometheus", uid="prometheus")
SHARE, SECONDS, COUNT, RATE = "percentunit", "s", "short", "cps"


def fleet(gauge, by="stage"):
    """Every process reports the same value of such a gauge."""
    return f"max by ({by}) (headrace_{gauge})" if by else f"max(headrace_{gauge})"


def rate(counter, by="", over="$__rate_interval"):
    return f"sum{f' by ({by}) ' if by else ''}(rate(headrace_{counter}[{over}]))"


def quantile(level, histogram, by=""):
    buckets = rate(f"{histogram}_bucket", f"le, {by}" if by else "le")
    return f"histogram_quantile({level}, {buckets})"


def number(title, description, unit, query, colours=("blue",), width=4):
    """`colours` alternates with the values at which they change: ("green", 1, "red")."""
    starts = [None, *colours[1::2]]
    steps = [Threshold(start, colour) for start, colour in zip(starts, colours[::2], strict=True)]
    legend = "{{stage}}" if "by (stage)" in query else title
    return (
        _described(stat.Panel(), title, description, unit, width)
        .height(4)
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).legend_format(legend).instant())
        .graph_mode(BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
    )


def chart(title, description, unit, queries, width=8):
    """`queries` maps a legend to its query."""
    panel = (
        _described(timeseries.Panel(), title, description, unit, width)
        .height(8)
        .axis_soft_min(0)
        .legend(common.VizLegendOptions().show_legend(True))
        .tooltip(common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI))
    )
    for letter, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        target = prometheus.Dataquery().ref_id(letter).expr(query).legend_format(legend)
        panel.with_target(target.range())
    return panel


def _described(panel, title, description, unit, width):
    return panel.title(title).description(description).unit(unit).span(width).datasource(PROMETHEUS)
