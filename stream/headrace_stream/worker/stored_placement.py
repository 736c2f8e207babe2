"""The placement of stored lists: each user's query, and what their list says of itself."""

import time

import numpy as np
import structlog

from headrace.arrays import Longs
from headrace.data.query import Query
from headrace.errors import HeadraceError
from headrace.outcomes.attribution import STORED, Origin, source_name
from headrace.outcomes.experiments import Assignment, experiment_of
from headrace.placements.built_in import PLACEMENTS
from headrace.placements.definition import SitePlacements
from headrace.ranking.checks import check_stored
from headrace.ranking.many_lists import queries_for
from headrace.settings import Settings
from headrace.store.lists.documents import Labels
from headrace.store.store import Store

log = structlog.get_logger()

_NOTE_SECONDS = 60


class StoredPlacement:
    """What `list_placement` names. If it is removed or unfit, its last rules go on."""

    def __init__(self, settings: Settings, placements: SitePlacements) -> None:
        self._query = Query(settings.list_size, settings.list_placement)
        self._seen, self._note_at = placements, 0.0
        self._assignments: list[Assignment] = []
        self._sources: list[str] = []
        check_stored(settings.list_placement, placements)
        try:
            self._use(placements)
        except HeadraceError as error:
            raise HeadraceError(
                f"list_placement: {error}, or store it first with `headrace placements FILE`"
            ) from None

    def follow(self, placements: SitePlacements) -> None:
        if placements is not self._seen:
            self._seen, name = placements, self._query.placement
            if name in placements:
                try:
                    check_stored(name, placements)
                    self._use(placements)
                except HeadraceError as error:
                    log.error("list_placement keeps its last rules", name=name, reason=str(error))
            elif name not in PLACEMENTS:
                log.error("list_placement is not in the store; its last rules are kept", name=name)

    def queries(self, users: list[str]) -> Query | list[Query]:
        return queries_for(self._query, users, self._placements)

    def labels(self, store: Store, users: list[str], generation: int | None) -> Labels:
        """Also has the outcomes expect such lists' ids, now and then."""
        origins = [Origin(STORED, generation, each, STORED) for each in self._assignments]
        if time.monotonic() >= self._note_at:
            store.outcomes.stored(origins)
            self._note_at = time.monotonic() + _NOTE_SECONDS
        return Labels(self._sources, origins, self.arms_of(users))

    def arms_of(self, users: list[str]) -> Longs:
        """Each user's place in `arms`."""
        experiment = self._assignments[0].experiment
        arms = np.array(list(map(experiment.arm, users))) if experiment else np.zeros(len(users))
        return arms.astype(np.int64)

    def _use(self, placements: SitePlacements) -> None:
        self.resolved, name = self._query.resolved(placements), self._query.placement
        self._placements, self._note_at = placements, 0.0
        experiment = experiment_of(name, placements)
        self._assignments = experiment.assignments if experiment else [Assignment(name, name)]
        self.arms = [self._query.assigned(each, placements) for each in self._assignments]
        self._sources = [
            source_name(query.placement, query.seen, fell_back)
            for query in self.arms
            for fell_back in (False, True)
        ]
