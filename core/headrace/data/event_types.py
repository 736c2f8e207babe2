"""From the keys of stored event types to their standard types, and to the settings for them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from headrace.arrays import Bools, Bytes, Floats, Ints, Keys, name_key
from headrace.data.histories import VISITED
from headrace.data.items import Items
from headrace.settings.event_types import StandardType, standard_type, usual_name, usual_spellings
from headrace.settings.model import ModelSettings

_NO_RATING = frozenset(StandardType) - {
    StandardType.OTHER,
    StandardType.VIEW,
    StandardType.CLICK,
    StandardType.RATING,
    StandardType.DISLIKE,
}


class TypeTable(NamedTuple):
    """A row for each spelling of a type that is known. The last row is for all others."""

    spellings: Items
    standard: Bytes
    weight: Floats
    may_rate: Bools
    """Whether its value is a rating, where there is a scale."""
    rule: Ints
    """The place of its rule in `repeat_after_days`, or -1."""
    is_known: Bools

    def rows(self, kinds: Keys) -> Ints:
        return self.spellings.rows(kinds)


def type_table(settings: ModelSettings) -> TypeTable:
    return _type_table(tuple(settings.weights.items()), tuple(settings.repeat_after_days))


def standard_types(kinds: Keys) -> Bytes:
    """Each event's `StandardType`."""
    table = _type_table((), ())
    return table.standard[table.rows(kinds)]


@lru_cache(maxsize=16)
def _type_table(weighted: tuple[tuple[str, float], ...], rules: tuple[str, ...]) -> TypeTable:
    weights = dict(weighted)

    def row(name: str) -> tuple[int, float, bool, int, bool]:
        standard, rule = standard_type(name), _entry_for(name, rules)
        if entry := _entry_for(name, tuple(weights)):
            weight = weights[entry]
        else:
            weight = weights.get("cart", 0) if standard == StandardType.LIKE else 0
        may_rate = standard == StandardType.RATING or (weight != 0 and standard not in _NO_RATING)
        return (
            standard,
            weight,
            may_rate,
            rules.index(rule) if rule else -1,
            bool(entry or standard),
        )

    # A usual name's row serves its spellings, unless a setting names one of them.
    by_name = {name: row(name) for name in {*usual_spellings().values(), *weights, *rules}}
    spelled = usual_spellings() | {name: name for name in (*weights, *rules)}
    rows = {name_key(spelling): by_name[name] for spelling, name in spelled.items()}
    other = StandardType.OTHER
    rows[VISITED] = other, 1, False, -1, True
    spellings = Items()
    spellings.extend(np.array(list(rows), np.uint64), [""] * len(rows))
    columns = zip(*rows.values(), (other, 0, False, -1, False), strict=True)
    dtypes = np.uint8, np.float32, np.bool_, np.int32, np.bool_
    return TypeTable(spellings, *map(np.array, columns, dtypes))


def _entry_for(name: str, entries: tuple[str, ...]) -> str | None:
    """The entry with this very name, else with another spelling of it, else its standard type."""
    if name in entries:
        return name
    if not (usual := usual_name(name)):
        return None
    by_usual_name = {usual_spellings().get(entry): entry for entry in entries}
    return by_usual_name.get(usual) or by_usual_name.get(standard_type(name).name.lower())
