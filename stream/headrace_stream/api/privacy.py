"""What the lesser keys may not learn from a list: a user's history, and withheld items."""

import time

from headrace.answers import Why
from headrace.data.catalog import Listing
from headrace.data.query import Query
from headrace.ranking.pipeline import reads_cart
from headrace_stream.api.auth import Access

_VAGUE = "recommended for you"


def access_for(query: Query) -> Access:
    """The least that may have this list for a named user.

    Every other list tells something more: it holds the user's items, completes their cart, or
    leaves out just what they dislike. Any `seen` does too, beside the list without it, and so
    does a condition on the item in hand, which is the user's last.
    """
    is_plain = query.placement in ("for-you", "trending") and query.seen is None
    return Access.READ if is_plain and not reads_cart(query) else Access.HISTORY


def is_withheld(listing: Listing | None) -> bool:
    return listing is not None and listing.is_withheld(time.time())


def without_history(why: Why, is_personal: bool, personal_signals: set[str]) -> Why:
    """The personal signals become one, since some speak only for an item that was bought."""
    signals = {"personal": 0.0}  # Always first, or its place would tell which of them spoke.
    for name, part in why.signals.items():
        shown = "personal" if name in personal_signals else name
        signals[shown] = signals.get(shown, 0) + part
    return Why(_VAGUE if is_personal else why.text, signals, [])
