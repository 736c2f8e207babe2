"""The event formats of trackers and vendors, each read with one setting."""

from functools import lru_cache

from headrace.events.presets.base import Preset
from headrace.events.presets.ga4 import GA4
from headrace.events.presets.personalize import PERSONALIZE
from headrace.events.presets.segment import SEGMENT
from headrace.events.presets.snowplow import SNOWPLOW

PRESETS: dict[str | None, Preset] = {
    "segment": SEGMENT,
    "rudderstack": SEGMENT,
    "snowplow": SNOWPLOW,
    "ga4": GA4,
    "personalize": PERSONALIZE,
}


@lru_cache(maxsize=64)
def preset_advice(found: frozenset[object], in_use: str | None = None) -> str | None:
    """What to do, if the names `found` in a record or a header are plainly another vendor's."""
    names = {str(name).lower() for name in found}
    fitting = [
        name
        for name, preset in PRESETS.items()
        if any(names.issuperset(map(str.lower, fields)) for fields in preset.signature_fields)
    ]
    if not fitting or in_use in fitting:
        return None
    return f"this is {PRESETS[fitting[0]].vendor}'s format; read it with --preset {fitting[0]}"
