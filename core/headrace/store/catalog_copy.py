"""A process's copy of the catalogue."""

from headrace.model.catalog import Catalog
from headrace.store.catalog import StoredCatalog


class CatalogCopy:
    def __init__(self, stored: StoredCatalog) -> None:
        self._stored, self._version = stored, 0
        self.catalog = Catalog()

    def catch_up(self, version: int) -> bool:
        """Brings it to `version` or later. Returns whether there was anything to do."""
        if version == self._version:
            return False
        changed = self._stored.changes(self._version, version) if self._version else None
        if changed is None:
            self._compare_whole()
        else:
            items = list(changed)
            found = self._stored.get(items)
            gone = [item for item, listing in zip(items, found, strict=True) if listing is None]
            self.catalog.update([listing for listing in found if listing], gone)
        self._version = version
        return True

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
