"""A process's copy of the catalogue."""

from collections import deque

from headrace.model.catalog import Catalog
from headrace.model.listing import Listing
from headrace.store.catalog import StoredCatalog

_STEPS_KEPT = _ITEMS_A_STEP = 1000


class CatalogCopy:
    def __init__(self, stored: StoredCatalog) -> None:
        self._stored, self._version = stored, 0
        self.catalog = Catalog()
        self._steps: deque[tuple[int, set[str]]] = deque(maxlen=_STEPS_KEPT)
        """The version before each of the last small updates, and its items."""
        self._inherited: list[Listing] = []

    def successor(self) -> "CatalogCopy":
        """A copy for the next engine, which asks Redis only for what changes from now on.

        This is quick. The work waits for its first `catch_up`, which another thread may call.
        """
        heir = CatalogCopy(self._stored)
        heir._version, heir._steps = self._version, self._steps.copy()
        heir._inherited = list(self.catalog)
        return heir

    def catch_up(self, version: int) -> bool:
        """Brings it to `version` or later. Returns whether there was anything to do."""
        if inherited := self._inherited:
            self._inherited = []
            self.catalog.update(inherited)
        if version == self._version:
            return bool(inherited)
        common, changed = self._since_common(version)
        if changed is None:
            self._compare_whole()
        else:
            items = list(changed)
            found = self._stored.get(items)
            gone = [item for item, listing in zip(items, found, strict=True) if listing is None]
            self.catalog.update([listing for listing in found if listing], gone)
        if changed is None or len(changed) > _ITEMS_A_STEP:
            self._steps.clear()
        else:
            while self._steps and self._steps[-1][0] >= common:
                self._steps.pop()
            self._steps.append((common, changed))
        self._version = version
        return True

    def _since_common(self, version: int) -> tuple[int, set[str] | None]:
        """The last version that both it and Redis had, and what either has changed since."""
        undone: set[str] = set()
        for common, items in [(self._version, set()), *reversed(self._steps)]:
            undone |= items
            if common and (changed := self._stored.changes(common, version)) is not None:
                return common, changed | undone
        return 0, None

    def _compare_whole(self) -> None:
        """What changes during the scan has a later version, and so is read again."""
        found = {listing.item: listing for page in self._stored.scan() for listing in page}
        known = self.catalog.get
        self.catalog.update(
            [found[item] for item in sorted(found) if found[item] != known(item)],
            [listing.item for listing in self.catalog if listing.item not in found],
        )


def load_catalog(stored: StoredCatalog) -> Catalog | None:
    """None if there never was one."""
    copy = CatalogCopy(stored)
    return copy.catalog if copy.catch_up(stored.version()) else None
