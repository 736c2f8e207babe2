"""The parts of an engine that lists are made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from headrace.data.histories import SECOND
from headrace.data.products import Products
from headrace.ranking.catalog_index import CatalogIndex
from headrace.ranking.scoring import Scorers
from headrace.settings.model import ModelSettings
from headrace.signals.registry import Signals

Shared = TypeVar("Shared")


@dataclass(frozen=True, slots=True)
class Site:
    settings: ModelSettings
    items: Products
    signals: Signals
    scorers: Scorers
    catalog: CatalogIndex
    _shared: dict[object, Any] = field(default_factory=dict)

    def shared(self, kind: Callable[..., Shared], *arguments: object) -> Shared:
        """The engine's one object of a class, in which a rule keeps things between queries."""
        found = self._shared.get(kind) or self._shared.setdefault(kind, kind(*arguments))
        return cast(Shared, found)

    def is_withheld(self, row: int, now: int) -> bool:
        """`row` is an id's."""
        listing = self.catalog.by_id.get(row)
        return listing is not None and listing.is_withheld(now / SECOND)
