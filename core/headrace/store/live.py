"""The engine of a running process, kept current with the store."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import structlog

from headrace.errors import HeadraceError
from headrace.model.catalog import Catalog
from headrace.model.engine import Engine
from headrace.model.histories import visit
from headrace.model.rating_lessons import blank_ratings
from headrace.settings import Settings
from headrace.store.catalog_copy import CatalogCopy
from headrace.store.checkpoints import Checkpointer
from headrace.store.following import Follower
from headrace.store.store import Store

log = structlog.get_logger()


class LiveEngine:
    """For one thread at a time. Loading and saving happen in the background."""

    def __init__(self, store: Store, settings: Settings, checkpoints: bool = True) -> None:
        self._store, self._settings = store, settings
        self._follower = Follower.load(store, settings)
        self._checkpointer = (
            Checkpointer(store, settings.checkpoint_seconds, self._follower.lineup.trail_position())
            if checkpoints
            else None
        )
        self._background = ThreadPoolExecutor(1, thread_name_prefix="headrace-store")
        self._job: Future[Follower] | Future[None] | None = None

    @property
    def engine(self) -> Engine:
        return self._follower.engine

    @property
    def catalog(self) -> Catalog:
        """The one that `engine` obeys. It is replaced along with it."""
        return self._follower.catalog_copy.catalog

    @property
    def generation(self) -> int | None:
        return self._follower.generation

    @property
    def promotion(self) -> int:
        """0 while the store is lost: the next refit's lists must outrank this engine's."""
        return 0 if self.store_lost else self._follower.lineup.promotion

    @property
    def store_lost(self) -> bool:
        """Redis no longer has what the engine came from. It is kept until Redis has another."""
        return self._follower.store_lost

    def catch_up(self) -> None:
        """Takes in what is new on the trail and in the catalogue. It may change `engine`."""
        if self._job and self._job.done():
            job, self._job = self._job, None
            loaded = job.result()
            if loaded and not self._follower.outweighs(loaded.lineup.promoted, loaded.position):
                self._follower = loaded
                log.info("model loaded", generation=self.generation, promotion=self.promotion)
        self._follower.catch_up(self._store)
        if self._job or self.store_lost:
            return
        if self._follower.outdated:
            self._job = self._background.submit(self._load, self._follower.next_catalog())
        elif self._checkpointer and (save := self._checkpointer.prepare(self._follower)):
            self._job = self._background.submit(save)

    def _load(self, catalog: CatalogCopy | None) -> Follower:
        follower = Follower.load(self._store, self._settings, catalog)
        if (engine := follower.engine).extras.models:
            # Their kernels are compiled here, so that the next batch does not wait for them.
            engine.recommend(visit(engine.names[:1], 0), 1, 0)
            engine.learn_ratings(blank_ratings(0))
        return follower

    def close(self) -> None:
        """Waits for a checkpoint that is being saved, and lets another process take over."""
        self._background.shutdown()
        if self._checkpointer:
            with suppress(HeadraceError):
                self._checkpointer.resign()
