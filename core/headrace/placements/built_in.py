"""The built-in placements: the kinds of list that Headrace makes."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal, NamedTuple, get_args

from headrace.errors import HeadraceError

Seen = Literal["hide", "keep", "only"]
"""What a list does with the items that its user has met. A dislike always hides its item."""

USUAL_WINDOW, LONGEST_WINDOW = 30, 60
"""In days."""


class Placement(NamedTuple):
    ranker: str
    """The placement whose ranker, or fixed blend, scores it."""
    seen: Seen | None = None
    """Unless a query says otherwise. With None, the settings for repeats decide."""
    reads: Literal["history", "cart", "nothing"] = "history"
    """A user's cart is what they put in it or bought on their last visit, or else the last item."""
    only_bought: bool = False
    explores: bool = False
    shows_history: bool = False
    """Whether a user's list tells what they have met."""


PLACEMENTS = {
    "for-you": Placement("for-you", explores=True),
    "next-purchase": Placement("next-purchase", "keep", shows_history=True),
    "buy-again": Placement("next-purchase", "only", only_bought=True, shows_history=True),
    "bought-together": Placement("bought-together", "keep", reads="cart"),
    "similar": Placement("similar", reads="cart", explores=True),
    "trending": Placement("for-you", reads="nothing", explores=True),
    "bestsellers": Placement("bestsellers", "keep", reads="nothing"),
    "latest": Placement("latest", "keep", reads="nothing"),
    "recently-viewed": Placement("recently-viewed", "only", shows_history=True),
}
LEARNED = ("for-you", "next-purchase", "bought-together")
"""Each refit learns a ranker for these."""
COUNTED = ("bestsellers", "latest", "recently-viewed")
"""Their scores are plain amounts. Any other's is the log of a chance."""


def placement_named(name: str, others: Iterable[str] = ()) -> Placement:
    """`others` are more names to suggest."""
    if name not in PLACEMENTS:
        choices = get_close_matches(str(name), [*PLACEMENTS, *others], 1) or PLACEMENTS
        raise HeadraceError(f"there is no placement named {name!r}; use {', '.join(choices)}")
    return PLACEMENTS[name]


def check_seen(seen: str | None) -> None:
    if seen is not None and seen not in get_args(Seen):
        raise HeadraceError(f"seen is {seen!r}; use hide, keep or only")


def window_days(window: float | str) -> float:
    """From a number of days, or text such as 7d or 24h.

    >>> window_days("36h"), window_days("7d"), window_days(30)
    (1.5, 7.0, 30.0)
    """
    text = str(window).strip()
    try:
        days = float(text[:-1]) / 24 if text.endswith("h") else float(text.removesuffix("d"))
    except ValueError:
        days = 0
    if not 0 < days <= LONGEST_WINDOW:
        raise HeadraceError(
            f"window is {window!r}; give up to {LONGEST_WINDOW} days, such as 7 or 7d"
        )
    return days
