"""Is it running, are lists fresh, and are they personal and varied?"""

from panels import COUNT, RATE, SECONDS, SHARE, chart, fleet, number, quantile, rate

SPAN = "24h"

FIRING = 'ALERTS{alertname=~"Headrace.+", alertstate="firing"}'

GENERATION_AGE = f"time() - {fleet('generation_created_timestamp_seconds', by=None)}"
COLD_START = (
    "Cold start",
    "The share of the newest lists that are the fallback, for want of a usable history. Workers "
    "publish lists and the API serves them. A rise matters more than the level.",
    SHARE,
    {"{{stage}}": fleet("cold_start_ratio")},
)
COVERAGE = (
    "Catalogue coverage",
    "The share of active items that are in one of the newest lists. An item is active if it is "
    "listed or had an event in the last week.",
    SHARE,
    {"{{stage}}": fleet("catalog_coverage_ratio")},
)
DRIFT = (
    "Coverage drift",
    "The distinct items in the newest lists, against this site's past. -50% is half as many.",
    SHARE,
    {"{{stage}}": fleet("coverage_drift")},
)
CLICK_TO_LIST = (
    "Click to list",
    "From a record's Kafka timestamp until its user's new list is stored.",
    SECONDS,
    {
        "median": quantile(0.5, "click_to_list_seconds"),
        "99th percentile": quantile(0.99, "click_to_list_seconds"),
    },
)


def running(title, job, colours):
    query = f'sum(up{{job="headrace-{job}"}}) or vector(0)'
    return number(title, "Those that answer Prometheus.", COUNT, query, colours)


ROWS = {
    "Now": [
        number(
            "Alerts",
            "Alerts that are firing. Each has an entry in docs/operate/runbook.md.",
            COUNT,
            f"count({FIRING}) or vector(0)",
            ("green", 1, "red"),
        ),
        running("Workers", "worker", ("red", 1, "green")),
        running("API servers", "api", ("text", 1, "green")),
        number("Events", "Records read each second.", RATE, rate("events_total", over="5m")),
        number(
            "Waiting",
            "Records in Kafka that no worker has finished.",
            COUNT,
            "sum(headrace_consumer_lag_records)",
        ),
        number(
            "Model age",
            "The time since the served generation was fitted. It should stay under a day.",
            SECONDS,
            GENERATION_AGE,
            ("green", 26 * 3600, "orange", 36 * 3600, "red"),
        ),
    ],
    "Lists": [chart(*COLD_START), chart(*COVERAGE), chart(*DRIFT)],
    "Traffic": [
        chart(
            "Lists made",
            "Lists that workers publish and that the API serves, each second.",
            RATE,
            {"{{stage}}": rate("lists_total", "stage")},
        ),
        chart(*CLICK_TO_LIST),
        chart(
            "Alerts over time",
            "Which alerts fired, and when.",
            COUNT,
            {
                "{{alertname}}": f"count by (alertname) ({FIRING}) "
                'or on () label_replace(vector(0), "alertname", "none", "", "")'
            },
        ),
    ],
}
