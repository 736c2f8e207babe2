"""What the gate measured and decided, kept with a generation and with a refit's outcome."""

import msgspec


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


class Scores(msgspec.Struct, frozen=True):
    """None stands for what there was too little data, or no current generation, to measure."""

    events: int
    """How many were held out."""
    ndcg: float
    excess_loss: float
    longest_norm: Pair
    trending: Comparison | None = None
    current: Comparison | None = None
    coverage: Pair | None = None
    """Distinct items in the lists of the same users."""
    counted: Pair | None = None
    """Events that have a positive weight."""
    past_rewritten: bool = False


class Verdict(msgspec.Struct, frozen=True):
    scores: Scores
    faults: tuple[str, ...]
    """Why it is clearly worse. A generation that has any was forced."""
    notes: tuple[str, ...]
