"""Which columns of a table a preset reads."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from headrace.event_types import plain
from headrace.events.fields import chosen_fields
from headrace.events.presets import PRESETS
from headrace.settings.events import EventSettings


def preset_columns(columns: Iterable[Any], settings: EventSettings) -> dict[Any, str]:
    """Each column that matters, with the vendor's spelling of it: warehouses change the case."""
    preset = PRESETS[settings.preset]
    chosen = [name for name in chosen_fields(settings) if name]
    names = [*chain(*preset.fields.values()), *preset.columns]
    prefixes = tuple(name for name in names if name.endswith("_"))
    names += chosen + [name.partition(".")[0] for name in chosen]
    names = [name for name in names if name not in prefixes]
    spellings = {plain(name): name for name in reversed(names)}
    found = {}
    for column in columns:
        text = str(column)
        if text in names:
            found[column] = text
        elif plain(text) in spellings:
            found[column] = spellings[plain(text)]
        elif text.lower().startswith(prefixes) and "." not in text:
            found[column] = text.lower()
    return found
