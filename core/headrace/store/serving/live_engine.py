"""The engine of a running process, kept current with the store."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import structlog

from headrace.data.catalog import Catalog
from headrace.engine import Engine
from headrace.errors import HeadraceError
from headrace.outcomes.experiments import LivePlacements
from headrace.settings import Settings
from headrace.store.catalog import CatalogCopy
from headrace.store.serving.checkpoints import Checkpointer
from headrace.store.serving.loaded_engine import LoadedEngine
from headrace.store.store import Store

log = structlog.get_logger()

_MOST_PASSES, _SHORT_PASS_SECONDS = 10, 0.02


class LiveEngine:
    """For one thread at a time. Loading and saving happen in the background."""

    def __init__(self, store: Store, settings: Settings, checkpoints: bool = True) -> None:
        self._store, self._settings = store, settings
        self._loaded = LoadedEngine.load(store, settings)
        self._checkpointer: Checkpointer | None = None
        if checkpoints:
            self.take_checkpoints(store)
        self._background = ThreadPoolExecutor(1, thread_name_prefix="headrace-store")
        self._job: Future[LoadedEngine] | Future[None] | None = None

    @property
    def engine(self) -> Engine:
        return self._loaded.engine

    @property
    def catalog(self) -> Catalog:
        """The one that `engine` obeys. It is replaced along with it."""
        return self._loaded.catalog_copy.catalog

    @property
    def placements(self) -> LivePlacements:
        return self._loaded.placements

    @property
    def generation(self) -> int | None:
        return self._loaded.generation

    @property
    def promotion(self) -> int:
        """0 while the store is lost: the next refit's lists must outrank this engine's."""
        return 0 if self.store_lost else self._loaded.manifest.promotion

    @property
    def store_lost(self) -> bool:
        """Redis no longer has what the engine came from. It is kept until Redis has another."""
        return self._loaded.store_lost

    def take_checkpoints(self, store: Store) -> None:
        """From now on it is one of the engines that may be saved."""
        position = self._loaded.manifest.trail_position()
        self._checkpointer = Checkpointer(store, self._settings.checkpoint_seconds, position)

    def catch_up(self) -> None:
        """Takes in what is new on the trail and in the catalogue. It may change `engine`."""
        if self._job and self._job.done():
            job, self._job = self._job, None
            loaded = job.result()
            if loaded and not self._loaded.outweighs(loaded.manifest.promoted, loaded.position):
                self._loaded = loaded
                log.info("model loaded", generation=self.generation, promotion=self.promotion)
        self._loaded.catch_up(self._store)
        if self._job or self.store_lost:
            return
        if self._loaded.outdated:
            self._job = self._background.submit(self._load, self._loaded.catalog_copy.successor())
        elif self._checkpointer and (save := self._checkpointer.prepare(self._loaded)):
            self._job = self._background.submit(save)

    def _load(self, catalog: CatalogCopy) -> LoadedEngine:
        loaded = LoadedEngine.load(self._store, self._settings, catalog)
        loaded.engine.warm_up()  # In this thread, so that the next batch does not wait.
        loaded.engine.catalog.make_columns_of(self.engine.catalog)
        for _ in range(_MOST_PASSES):  # The trail grows during each pass, so repeat it.
            began = time.monotonic()
            loaded.catch_up(self._store)
            if time.monotonic() - began < _SHORT_PASS_SECONDS:
                break
        return loaded

    def close(self) -> None:
        """Waits for a checkpoint that is being saved, and lets another process take over."""
        self._background.shutdown()
        if self._checkpointer:
            with suppress(HeadraceError):
                self._checkpointer.release()
