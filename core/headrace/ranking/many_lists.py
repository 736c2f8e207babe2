"""Lists for many named users at once: each user's query, and their lists as a table."""

from collections.abc import Sequence

import polars as pl

from headrace.data.lists import Lists
from headrace.data.query import Query
from headrace.outcomes.experiments import assign, experiment_of
from headrace.placements.definition import SitePlacements


def query_for(query: Query, user: str | None, placements: SitePlacements) -> Query:
    """Resolved, with a named user's own variant if the placement has any."""
    return query.assigned(assign(query.placement, user, placements), placements)


def queries_for(
    query: Query, users: Sequence[str], placements: SitePlacements
) -> Query | list[Query]:
    """As `query_for`: one for each user, or without an experiment one for all."""
    if experiment := experiment_of(query.placement, placements):
        arms = [query.assigned(each, placements) for each in experiment.assignments]
        return [arms[experiment.arm(user)] for user in users]
    return query.resolved(placements)


def arms_of(query: Query, placements: SitePlacements) -> list[Query]:
    """Every resolved query that someone may get: one with no user's, and each variant's."""
    experiment = experiment_of(query.placement, placements)
    assignments = experiment.assignments if experiment else []
    return [query.resolved(placements), *(query.assigned(each, placements) for each in assignments)]


def as_frame(users: Sequence[str], lists: Lists) -> pl.DataFrame:
    """A row for each entry: user, rank, item and score. The first rank is 1."""
    filled = lists.filled()
    user, place = filled.nonzero()
    return pl.DataFrame(
        {
            "user": pl.Series(users, dtype=pl.String)[user],
            "rank": pl.Series(place + 1, dtype=pl.Int32),
            "item": pl.Series(lists.names, dtype=pl.String)[lists.rows[filled]],
            "score": lists.scores[filled],
        }
    )
