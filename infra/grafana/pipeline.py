"""Where do events wait, what is refused, and how does the API answer?"""

from overview import CLICK_TO_LIST
from panels import COUNT, RATE, SECONDS, chart, fleet, quantile, rate

SPAN = "6h"

EACH = "{{instance}}"
WORKERS = '{job="headrace-worker"}'

ROWS = {
    "Workers": [
        chart(
            "Records by outcome",
            "Records read each second. Duplicates are harmless, and usual after a restart.",
            RATE,
            {"{{outcome}}": rate("events_total", "outcome")},
        ),
        chart(
            "Records waiting",
            "Each worker's lag in Kafka. If all of them rise, add workers.",
            COUNT,
            {EACH: "headrace_consumer_lag_records"},
        ),
        chart(*CLICK_TO_LIST),
        chart(
            "Time by step",
            "Seconds spent in each step per second, over all workers.",
            SECONDS,
            {"{{step}}": rate("stage_seconds_sum", "step")},
        ),
        chart(
            "Time since progress",
            "A worker is stalled if this rises while it has records waiting.",
            SECONDS,
            {EACH: "time() - headrace_last_progress_timestamp_seconds"},
        ),
        chart(
            "Partitions",
            "A worker with none is spare. Frequent changes mean that workers keep restarting.",
            COUNT,
            {EACH: "headrace_assigned_partitions"},
        ),
    ],
    "Faults": [
        chart(
            "Dead letters kept",
            "Records that could not be read. `headrace dead-letters` shows why.",
            COUNT,
            {"kept": fleet("dead_letters", by=None)},
        ),
        chart(
            "Events of unknown type",
            "They are stored, and teach nothing until their type is in `weights`.",
            RATE,
            {"events": rate("unknown_type_events_total")},
        ),
        chart(
            "Outages and rewinds",
            "Calls to Redis or Kafka that were retried, and times that Redis lost recent writes.",
            RATE,
            {"retries": rate("outages_total"), "rewinds": rate("rewinds_total")},
        ),
    ],
    "API": [
        chart(
            "Requests by status",
            "4xx is a fault of the caller, and 5xx of Headrace or Redis.",
            "reqps",
            {"{{status}}": rate("api_requests_total", "status")},
            width=12,
        ),
        chart(
            "Latency by route",
            "The 99th percentile of the time to answer.",
            SECONDS,
            {"{{route}}": quantile(0.99, "api_request_seconds", "route")},
            width=12,
        ),
    ],
    "Processes": [
        chart(
            "Trail lag",
            "How late each process learns from the events of the whole fleet.",
            SECONDS,
            {EACH: "headrace_trail_lag_seconds"},
        ),
        chart(
            "Workers' CPU",
            "Cores in use.",
            "none",
            {EACH: f"rate(process_cpu_seconds_total{WORKERS}[$__rate_interval])"},
        ),
        chart(
            "Workers' memory",
            "Resident memory. A process holds two generations while it loads a new one.",
            "bytes",
            {EACH: f"process_resident_memory_bytes{WORKERS}"},
        ),
    ],
}
