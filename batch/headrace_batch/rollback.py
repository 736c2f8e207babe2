"""Going back to the generation before."""

from headrace.errors import HeadraceError
from headrace.model.engine import Engine
from headrace.model.state import keep_counts
from headrace.settings import Settings
from headrace.store.following import Follower
from headrace.store.generations import Checkpoint, Generation
from headrace.store.store import Store


def rollback(store: Store, settings: Settings) -> Generation:
    """Drops the served generation for the one before, with today's counts carried over."""
    with store.refits.turn() as turn:
        earlier = store.generations.lineup().generations[1:]
        if not earlier:
            raise HeadraceError("there is no earlier generation to roll back to")
        engine = Engine.from_state(store.generations.read(earlier[0].blob), settings)
        today = Follower.load(store, settings)
        keep_counts(engine, today.engine)
        checkpoint = Checkpoint(store.generations.write(engine.state()), today.cut, today.position)
        store.generations.promote(turn.lock, earlier, checkpoint)
        return earlier[0]
