"""What a row measured, and the table made of it."""

from dataclasses import dataclass, field
from statistics import median

from bench.harness.tables import header, row


@dataclass
class Result:
    label: str
    unit: str
    ours: list[float]
    """One figure for each repeat."""
    target: float | None = None
    """The least ratio to the peer or, with no peer, a bound on the figure itself."""
    peer: str = ""
    theirs: list[float] = field(default_factory=list)
    note: str = ""

    @property
    def more_is_better(self):
        return self.unit.endswith("/s")

    @property
    def ratios(self):
        """How many times as fast as the peer, repeat by repeat."""
        pairs = zip(self.ours, self.theirs, strict=True)
        return [ours / theirs if self.more_is_better else theirs / ours for ours, theirs in pairs]

    @property
    def margins(self):
        """For each repeat, 1 at the target and more beyond it."""
        if self.peer:
            return [ratio / self.target for ratio in self.ratios]
        return [(ours / self.target) ** (1 if self.more_is_better else -1) for ours in self.ours]

    @property
    def goal(self):
        if self.target is None:
            return ""
        return f"{self.target:g}x" if self.peer else f"{self.target:,g} {self.unit}"


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def spread(numbers, unit):
    extremes = f" ({figure(min(numbers))}-{figure(max(numbers))})" if len(numbers) > 1 else ""
    return f"{figure(median(numbers))}{unit}{extremes}"


def show(results):
    header("what", "Headrace", "peer", "times as fast", "target", "runs")
    for result in results:
        unit, goal = f" {result.unit}", result.goal
        if goal:
            goal += ", met" if median(result.margins) >= 1 else ", **missed**"
        peer = result.peer and f"{result.peer}: {figure(median(result.theirs))}{unit}"
        ratio = result.peer and spread(result.ratios, "x")
        row(result.label, spread(result.ours, unit), peer, ratio, goal, len(result.ours))
    notes = [f"- {result.label}: {result.note}" for result in results if result.note]
    print("", *notes, sep="\n")
