"""Did the last refit pass, is it served everywhere, and are its factors sound?"""

from grafana_foundation_sdk.models.dashboard import ValueMap, ValueMappingResult
from overview import GENERATION_AGE
from panels import SECONDS, SHARE, chart, fleet, number

SPAN = "14d"

OUTCOMES = {"0": ValueMappingResult("failed"), "1": ValueMappingResult("promoted")}
DURATION = fleet("refit_duration_seconds", by=None)

ROWS = {
    "The last refit": [
        number(
            "Outcome",
            "A refit that the gate rejects has failed too. `headrace status` says why.",
            "none",
            fleet("refit_success", by=None),
            ("red", 1, "green"),
            width=6,
        ).mappings([ValueMap(options=OUTCOMES)]),
        number(
            "Ended",
            "When it ended, well or not.",
            "dateTimeFromNow",
            f"1000 * {fleet('refit_end_timestamp_seconds', by=None)}",
            width=6,
        ),
        number("Took", "From its start to its end.", SECONDS, DURATION, width=6),
        number(
            "Generation",
            "The newest in use; 0 before the first refit.",
            "none",
            fleet("generation", by=None),
            width=6,
        ),
    ],
    "Night by night": [
        chart(
            "Gate scores",
            "NDCG@10 on recent events; higher is better. Compare a rival with the refit_against "
            "line of its name, which is scored on the same events.",
            "none",
            {"{{model}}": fleet("refit_gate_score", by="model")},
        ),
        chart(
            "Model age",
            "It drops to zero at each promotion. A missing tooth is a night without one.",
            SECONDS,
            {"age": GENERATION_AGE},
        ),
        chart(
            "Duration",
            "It grows with the histories. `retention_days` bounds it.",
            SECONDS,
            {"refit": DURATION},
        ),
    ],
    "The served model": [
        chart(
            "Generation by process",
            "The lines should step together, within moments of a promotion or rollback.",
            "none",
            {"{{instance}}": "headrace_generation"},
        ),
        chart(
            "Item factor norms",
            "The length of items' factors, by percentile. Near zero, an item has no taste signal.",
            "none",
            {"{{percentile}}": fleet("item_factor_norm", by="percentile")},
        ),
        chart(
            "Items held down by the regulariser",
            "The share of items whose factors are too short to outweigh `regularization`.",
            SHARE,
            {"items": fleet("regularized_items_ratio", by=None)},
        ),
    ],
}
