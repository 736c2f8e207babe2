"""The four faults, and the alert that each must raise."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from bench.faults.site import Site
from headrace.ranking.ranker import Ranker


class Drill(NamedTuple):
    name: str
    alert: str
    hours: int
    """How long the fault is left to run."""
    cause: Callable[[Site], None]


def stop_refits(site):
    site.refitting = False


def rank_by_popularity(site):
    site.ranker = Ranker.linear({"trend_4": 1})  # The slowest of the decayed counts.


def change_user_ids(site):
    site.events = replace(site.events, users=[f"user:{user}" for user in site.events.users])


def stall_worker(site):
    site.working = False


DRILLS = [
    Drill("refits stop", "HeadraceUnknownItems", 60, stop_refits),
    Drill("lists collapse", "HeadraceListsNarrowed", 60, rank_by_popularity),
    Drill("user ids change", "HeadraceUnknownUsers", 12, change_user_ids),
    Drill("a worker stalls", "HeadraceWorkerStalled", 2, stall_worker),
]
