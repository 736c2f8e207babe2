"""Lowers the items that a user was often shown of late and did not respond to."""

import numpy as np

from headrace.data.histories import DAY, RECENT
from headrace.data.lists import Lists, Reasons
from headrace.data.profile import EncodedHistories
from headrace.data.query import Query
from headrace.placements.built_in import PLACEMENTS
from headrace.ranking.rules.base import Rule
from headrace.ranking.scoring import Scope
from headrace.ranking.site import Site

WINDOW = 7 * DAY
FREE_IMPRESSIONS = 10
PENALTY = 0.25
"""What each further impression takes off the score, which is the log of the item's chance."""


class FatigueRule(Rule):
    @staticmethod
    def applies(site: Site, query: Query) -> bool:
        """A chart, a cart's list and a list of the user's own items are not matters of taste."""
        placement = PLACEMENTS[query.placement]
        return placement.reads == "history" and "only" not in (query.seen, placement.seen)

    def apply(self, drafts: Lists, events: EncodedHistories, scope: Scope) -> None:
        for user in range(len(drafts) if len(events.shown) else 0):
            penalties = _penalties(events, user, scope.now)
            if penalties and not penalties.keys().isdisjoint(drafts.columns(user)[0]):
                own, width = events.of_users(np.array([user])), drafts.rows.shape[1]
                entries = zip(
                    *self.scorer.best(own, scope, width + len(penalties)).columns(0), strict=True
                )
                lowered = [(row, score - penalties.get(row, 0)) for row, score in entries]
                drafts.write(user, dict(sorted(lowered, key=lambda entry: -entry[1])))

    def explain(self, row: int, reasons: Reasons, events: EncodedHistories, scope: Scope) -> bool:
        if penalty := _penalties(events, 0, scope.now).get(row):
            reasons.signals["ignored"] = -penalty
        return False


def _penalties(events: EncodedHistories, user: int, now: int) -> dict[int, float]:
    """By row. An item that the user liked within the window has none."""
    start, stop = events.offsets[user : user + 2].tolist()
    start = max(start, stop - RECENT)
    recent = slice(start + events.time[start:stop].searchsorted(now - WINDOW), stop)
    shown = events.shown[recent]
    if len(shown := shown[shown >= 0]) <= FREE_IMPRESSIONS:
        return {}
    rows, counts = np.unique_counts(shown)
    liked = set(events.row[recent][events.weight[recent] > 0].tolist())
    return {
        row: PENALTY * (count - FREE_IMPRESSIONS)
        for row, count in zip(rows.tolist(), counts.tolist(), strict=True)
        if count > FREE_IMPRESSIONS and row not in liked
    }
