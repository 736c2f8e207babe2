"""The manifest of generations: which one is served, which are kept, and the last checkpoint."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from headrace.arrays import Array
from headrace.errors import HeadraceError
from headrace.store.generations.blobs import Blob, blob_keys, read_blob, write_blob
from headrace.store.redis.clock import new_stamp, read_time
from headrace.store.redis.connection import Server
from headrace.store.redis.session import script

CHANGES_KEPT = 20


class Comparison(msgspec.Struct, frozen=True):
    """Mean NDCG@10 of the refit and of a rival, on the same events."""

    events: int
    ours: float
    theirs: float
    low: float
    high: float
    """The 95% interval of `ours - theirs`."""


class Pair(msgspec.Struct, frozen=True):
    ours: float
    current: float | None

    def below(self, share: float) -> bool:
        return self.ours < share * (self.current or 0)


class PlacementScores(msgspec.Struct, frozen=True):
    """None stands for what there was too little data, or no current generation, to measure."""

    events: int
    """How many were held out."""
    ndcg: float
    current: Comparison | None = None


class GateScores(PlacementScores, frozen=True, kw_only=True):
    """The scores of for-you, and those of the model as a whole."""

    excess_loss: float
    longest_norm: Pair
    trending: Comparison | None = None
    coverage: Pair | None = None
    """Distinct items in the lists of the same users."""
    counted: Pair | None = None
    """Events that have a positive weight."""
    past_rewritten: bool = False
    placements: dict[str, PlacementScores] = {}
    """The other learned placements."""

    def by_placement(self) -> dict[str, PlacementScores]:
        return {"for-you": self, **self.placements}


class Verdict(msgspec.Struct, frozen=True):
    scores: GateScores
    faults: tuple[str, ...]
    """Why it is clearly worse. A generation that has any was forced."""
    notes: tuple[str, ...]


# KEYS: the lock, the state, the blobs' keys to take in, those to retire.
# ARGV: the lock's token, the manifest that was read, its successor, `promoted`, and how many
# keys there are to take in and to retire.
_SWAP = """#!lua
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 'its lock has expired' end
if (redis.call('HGET', KEYS[2], 'catalogue') or '') ~= ARGV[2] then return 'changed' end
local last_new = 2 + ARGV[5]
for i = 3, last_new do
  if redis.call('EXISTS', KEYS[i]) == 0 then return 'Redis no longer holds its data' end
end
for i = 3, last_new + ARGV[6] do
  -- A retired blob stays for two minutes: a process may be loading it. Then its keys go in turn.
  if i <= last_new then redis.call('PERSIST', KEYS[i])
  else redis.call('PEXPIRE', KEYS[i], 120000 + 100 * (i - last_new)) end
end
redis.call('HSET', KEYS[2], 'catalogue', ARGV[3], 'promoted', ARGV[4])
return 'done'
"""


class Lock(NamedTuple):
    key: str
    token: str


class Checkpoint(msgspec.Struct, frozen=True):
    """An engine, and how much of the trail it has learned."""

    blob: Blob
    cut: int
    """Trail entries with this stamp or an earlier one were part of the refit."""
    trail_position: int


class Generation(Checkpoint, frozen=True):
    number: int
    created: float
    """Unix seconds."""
    users: int
    items: int
    events: int
    newest: int
    """The newest event's time, in Unix microseconds."""
    settings: dict[str, Any]
    gate: Verdict
    gate_record: Blob = msgspec.field(name="trial")
    """The gate's results by event."""
    index_recall: float | None = None
    """Its index's recall@20 when it was built; None if it is searched exactly."""
    ratings: int = 0
    """How many its model of ratings was fitted to."""
    rating_scale: tuple[float, float] | None = None
    """What that model's predictions are clipped to, whether stated or seen."""


class Promotion(msgspec.Struct, frozen=True):
    """One promotion."""

    time: float
    """Unix seconds."""
    kind: Literal["refit", "forced", "rollback"]
    generation: int
    replaced: int | None


class Manifest(msgspec.Struct, frozen=True):
    promotion: int = 0
    """Rises with every promotion and every rollback."""
    promoted: int = 0
    """The promotion's stamp. Unlike its number, it is not reused after Redis is rewound."""
    last_number: int = 0
    generations: tuple[Generation, ...] = ()
    """The served one, then those that `rollback` returns to."""
    checkpoint: Checkpoint | None = None
    """The served generation, with what it has learned since."""
    changes: tuple[Promotion, ...] = ()
    """The newest first."""

    def trail_position(self) -> int:
        """Where a process that starts now joins the trail."""
        saved = self.checkpoint or next(iter(self.generations), None)
        return saved.trail_position if saved else 0

    @property
    def served(self) -> int | None:
        return self.generations[0].number if self.generations else None

    def saved(self) -> list[tuple[Checkpoint, int | None]]:
        """Each saved model in order of preference, and its generation."""
        first = [(self.checkpoint, self.served)] if self.checkpoint else []
        return [*first, *((generation, generation.number) for generation in self.generations)]

    def blobs(self) -> set[Blob]:
        models = {saved.blob for saved in (self.checkpoint, *self.generations) if saved}
        return models | {generation.gate_record for generation in self.generations}


class Generations:
    def __init__(self, server: Server) -> None:
        self._server, self._keys = server, server.keys

    def manifest(self) -> Manifest:
        return self._read()[1]

    def write(self, state: dict[str, Array]) -> Blob:
        return write_blob(self._server, state)

    def read(self, blob: Blob) -> dict[str, Array]:
        return read_blob(self._server, blob)

    def promote(
        self, lock: Lock, generations: tuple[Generation, ...], checkpoint: Checkpoint | None = None
    ) -> None:
        """Serves the first of `generations` and keeps the rest, if `lock` is still held."""
        stamp = new_stamp(self._server)

        def promoted(old: Manifest) -> Manifest:
            number, faults = generations[0].number, generations[0].gate.faults
            change = Promotion(
                read_time(self._server) / 1e6,
                "rollback" if number <= old.last_number else "forced" if faults else "refit",
                number,
                old.served,
            )
            last_number, changes = max(old.last_number, number), (change, *old.changes)
            return Manifest(
                old.promotion + 1,
                stamp,
                last_number,
                generations,
                checkpoint,
                changes[:CHANGES_KEPT],
            )

        self._swap(lock, promoted)

    def set_checkpoint(self, lease: Lock, promoted: int, checkpoint: Checkpoint) -> int:
        """Returns the trail position of the checkpoint before, or else of the generation.

        A checkpoint that a promotion or a later checkpoint has overtaken is left to expire.
        """

        def checkpointed(old: Manifest) -> Manifest:
            overtaken = (
                old.promoted != promoted or old.trail_position() >= checkpoint.trail_position
            )
            return old if overtaken else replace(old, checkpoint=checkpoint)

        old, new = self._swap(lease, checkpointed)
        return 0 if new is old else old.trail_position()

    def _read(self) -> tuple[bytes, Manifest]:
        raw = self._server.call(("HGET", self._keys.state, "catalogue")) or b""
        return raw, msgspec.json.decode(raw or b"{}", type=Manifest)

    def _swap(
        self, lock: Lock, change: Callable[[Manifest], Manifest]
    ) -> tuple[Manifest, Manifest]:
        while True:
            raw, old = self._read()
            new = change(old)
            added, retired = (
                [key for blob in blobs for key in blob_keys(self._server, blob)]
                for blobs in (new.blobs() - old.blobs(), old.blobs() - new.blobs())
            )
            arguments = lock.token, raw, msgspec.json.encode(new), new.promoted
            keys = [lock.key, self._keys.state, *added, *retired]
            outcome = self._server.call(script(_SWAP, keys, *arguments, len(added), len(retired)))
            if outcome == b"done":
                with suppress(HeadraceError):
                    self._free_expired(retired)
                return old, new
            if outcome != b"changed":
                raise HeadraceError(f"the new model was not put in place: {outcome.decode()}")

    def _free_expired(self, retired: list[str]) -> None:
        """Asks for the keys that were retired earlier, which frees those that have expired.

        Among millions of lists, Redis can take hours to come upon them by itself.
        """
        server, state = self._server, self._keys.state
        earlier = msgspec.json.decode(server.call(("HGET", state, "retired")) or b"[]")
        left = [key for key in earlier if server.call(("EXISTS", key))]
        server.call(("HSET", state, "retired", msgspec.json.encode(left + retired)))
