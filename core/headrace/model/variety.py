"""One entry for each group, and no more than a cap for each category."""

from collections import Counter

from headrace.model.stock import Stock


class Picks:
    """A list that takes the entries it is offered, if the rules allow them, until it has `k`."""

    def __init__(self, stock: Stock, k: int, per_category: int | None) -> None:
        self._stock, self._k, self._cap = stock, k, per_category
        self.scores: dict[int, float] = {}
        """By row."""
        self._groups: set[str] = set()
        self._categories: Counter[str] = Counter()

    @property
    def room(self) -> int:
        return self._k - len(self.scores)

    def offer(self, rows: list[int], scores: list[float]) -> None:
        taken, groups, cap = self.scores, self._stock.groups, self._cap
        for row, score in zip(rows, scores, strict=True):
            if len(taken) >= self._k:
                return
            group = groups.get(row)
            if row in taken or group in self._groups:
                continue
            if cap and (listing := self._stock.listings.get(row)):
                if any(self._categories[category] >= cap for category in listing.categories):
                    continue
                self._categories.update(set(listing.categories))
            if group:
                self._groups.add(group)
            taken[row] = score

    def full_categories(self) -> list[str]:
        return [category for category, count in self._categories.items() if count == self._cap]

    def best_first(self) -> list[int]:
        return sorted(self.scores, key=self.scores.__getitem__, reverse=True)
