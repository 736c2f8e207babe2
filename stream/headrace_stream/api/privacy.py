"""What a key without the right to it must not learn: a user's history, and withheld items."""

import time

from headrace.answers import Why
from headrace.data.catalog import Listing
from headrace.data.query import Query
from headrace.ranking.pipeline import reads_cart
from headrace_stream.api.auth import Access

_VAGUE = "recommended for you"


def access_for(query: Query) -> Access:
    """The lowest access that may get this list for a named user.

    Only the plain `for-you` and `trending` are safe. Other lists hold the user's own items,
    complete their cart, or leave out just what they dislike. Comparing lists with and without
    `seen` shows what they have seen, and a condition on `item.` describes their last item.
    """
    is_plain = query.placement in ("for-you", "trending") and query.seen is None
    return Access.READ if is_plain and not reads_cart(query) else Access.HISTORY


def is_withheld(listing: Listing | None) -> bool:
    return listing is not None and listing.is_withheld(time.time())


def without_history(why: Why, is_personal: bool, personal_signals: set[str]) -> Why:
    """Sums the personal signals, since some have a part only if the user has bought the item."""
    signals = {"personal": 0.0}  # Always first, or its position would reveal the signal.
    for name, part in why.signals.items():
        shown = "personal" if name in personal_signals else name
        signals[shown] = signals.get(shown, 0) + part
    return Why(_VAGUE if is_personal else why.text, signals, [])
