"""Applying a site's records to the catalogue."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from headrace.events.listings import Edit
from headrace.store.catalog import Listings, Stamped, StoredCatalog

Change = Edit | str
"""An edit, or the id of an item to remove."""


def item_of(change: Change) -> str:
    return change if isinstance(change, str) else change.item


def apply(
    catalog: StoredCatalog,
    changes: Sequence[Change],
    whole: bool,
    still_due: Callable[[], Callable[[int], bool]] | None = None,
    stamped: list[Stamped] | None = None,
) -> int:
    """In order. Returns how many items changed.

    With `whole`, each record describes all of its item. `still_due` is called between each read
    and its write, and gives a test for which of `changes`, by place, are to be made.
    """
    places: dict[str, list[int]] = defaultdict(list)
    for at, change in enumerate(changes):
        places[item_of(change)].append(at)
    combine = Edit.in_place_of if whole else Edit.onto

    def changed(found: Listings) -> Listings:
        due = still_due() if still_due else None
        for item, listing in found.items():
            for at in filter(due, places[item]) if due else places[item]:
                listing = None if isinstance(edit := changes[at], str) else combine(edit, listing)
            found[item] = listing
        return found

    return catalog.edit(list(places), changed, stamped)
