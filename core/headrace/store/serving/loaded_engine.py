"""An engine that is loaded from the store and follows its trail, catalogue and placements."""

from dataclasses import dataclass, field

import structlog

from headrace.data.updates import Updates
from headrace.engine import Engine
from headrace.errors import HeadraceError, Outage
from headrace.outcomes.experiments import LivePlacements
from headrace.settings.model import ModelSettings
from headrace.store.catalog import CatalogCopy
from headrace.store.generations.manifest import Checkpoint, Manifest
from headrace.store.store import Store

log = structlog.get_logger()


@dataclass(slots=True)
class LoadedEngine:
    engine: Engine
    generation: int | None
    manifest: Manifest
    """As it was when the engine was loaded."""
    epoch: str
    """The server's epoch at that time. After a restart, trail positions may have been reused."""
    catalog_copy: CatalogCopy
    cut: int = 0
    position: int = 0
    outdated: bool = False
    """Loading again would give a better engine: after a promotion, a gap or a rewind."""
    store_lost: bool = False
    """Redis has lost what the engine came from, as after a flush, so this is the best there is."""
    furthest: int = 0
    """The highest position that it has reached."""
    placements: LivePlacements = field(default_factory=lambda: LivePlacements({}))
    """The site's own. A change replaces the mapping, and never alters it."""
    placements_stamp: int = 0

    @classmethod
    def load(
        cls, store: Store, settings: ModelSettings, catalog: CatalogCopy | None = None
    ) -> "LoadedEngine":
        """The newest engine that is intact, up to date with what the trail still holds."""
        loaded = cls._restore(store, settings, catalog or CatalogCopy(store.catalog))
        first = store.trail.read(loaded.position).entries[:1]
        if first and first[0].start > loaded.position:
            log.warning("part of the trail is gone; the next refit will learn those events")
            loaded.position = first[0].start
        loaded.catch_up(store)
        return loaded

    @classmethod
    def _restore(cls, store: Store, settings: ModelSettings, copy: CatalogCopy) -> "LoadedEngine":
        epoch, manifest = store.server.epoch, store.generations.manifest()
        settings = _with_served_scale(settings, manifest)
        for saved, number in manifest.saved():
            if isinstance(loaded := load_saved(store, saved, settings), Engine):
                return cls(loaded, number, manifest, epoch, copy, saved.cut, saved.trail_position)
            log.error(
                "a saved model is damaged, so an earlier one is used; run `headrace refit`",
                generation=number,
                checkpoint=saved is manifest.checkpoint,
                reason=str(loaded),
            )
        return cls(Engine(settings), None, manifest, epoch, copy)

    @property
    def fell_back(self) -> bool:
        return self.store_lost or self.generation != self.manifest.served

    def outweighs(self, promoted: int, head: int) -> bool:
        """Whether a store with this promotion and trail would give a far poorer engine."""
        return not promoted and (self.generation is not None or head < self.furthest / 2)

    def catch_up(self, store: Store) -> None:
        """Learns the trail up to where it ends now, however fast others add to it."""
        page = store.trail.read(self.position)
        head = page.head
        self.outdated |= page.promoted != self.manifest.promoted or head < self.position
        self.outdated |= store.server.epoch != self.epoch
        lost = self.outweighs(page.promoted, head)
        if lost and (not self.store_lost or head < self.position):
            self._note_loss(store)
            page = store.trail.read(0)
        self.store_lost = lost
        if self.catalog_copy.catch_up(page.catalog, keep_missing=lost):
            self.engine.use_catalog(self.catalog_copy.catalog)
        if page.placements != self.placements_stamp:
            found = store.placements.read().current
            if lost:
                running = self.placements.running.items()
                kept = [each for name, each in running if name not in found]
                found = LivePlacements(self.placements | found, [*kept, *found.running.values()])
            self.placements, self.placements_stamp = found, page.placements
        while page.entries:
            for entry in page.entries:
                self.outdated |= entry.start != self.position
                if entry.stamp > self.cut:
                    self.engine.learn(Updates.unpack(entry.updates))
                self.position = entry.stop
            if self.position >= head:
                break
            page = store.trail.read(self.position)
        self.furthest = max(self.furthest, self.position)

    def _note_loss(self, store: Store) -> None:
        """Goes on with the engine as it is, from the start of the new trail."""
        for generation in self.manifest.generations[:1]:
            store.refits.record_loss(generation.events)
        log.error(
            "Redis has lost the store, so the model in memory is kept; restore a backup, or "
            "let the workers read Kafka again, and then run `headrace refit`"
        )
        self.outdated, self.position = True, 0


def _with_served_scale(settings: ModelSettings, manifest: Manifest) -> ModelSettings:
    """A process that states no scale must not take the refit's ratings for plain likes."""
    stated = manifest.generations[0].settings.get("rating_scale") if manifest.generations else None
    if settings.rating_scale or not stated:
        return settings
    return settings.model_copy(update={"rating_scale": tuple(stated)})


def load_saved(store: Store, saved: Checkpoint, settings: ModelSettings) -> Engine | HeadraceError:
    """The engine, or how it is damaged."""
    try:
        return Engine.from_state(store.generations.read(saved.blob), settings)
    except Outage:
        raise
    except HeadraceError as error:
        return error
    except (LookupError, TypeError, ValueError):
        return HeadraceError("the model's arrays do not fit this version of Headrace; run a refit")
