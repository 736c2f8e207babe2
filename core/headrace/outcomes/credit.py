"""The rule for credit: what one person's events add to the outcomes.

`credit` reads nothing but its arguments, and gives whole numbers. So the totals can always be put
right by taking away what a person added before, and adding what they add now.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from headrace.outcomes.amounts import bin_field
from headrace.outcomes.attribution import ListId
from headrace.outcomes.experiments import Experiment

if TYPE_CHECKING:
    from headrace.arrays import Longs

DAY_MICROSECONDS = 86_400_000_000
POSITIONS = 50
"""Clicks further down a list count at this position."""
MOST_CLICKS = 1000
"""Of one user, that an experiment counts."""
_LARGEST = 10**14
"""In thousandths. Larger amounts count as this, so that Redis's integers hold their sums."""
_NEVER = 2**62
TOTALS, EVERYTHING = "totals", "events:all:0"
"""The table that is kept for all time, and its row for what belongs to no source."""
CLICK, PURCHASE, REFUND, OTHER = range(4)
"""Events of the same moment are read in this order."""

Tables = dict[str, dict[str, int]]
"""By table, which is `TOTALS`, `day:N` or `experiment:N`, and then by `ROW:MEASURE`."""


class PastAction(NamedTuple):
    """A purchase, a refund, or an event that has a `list`."""

    time: int
    kind: int
    fingerprint: int
    user: str
    item: str
    product: str
    has_list: bool
    listed: ListId | None
    """None also if its `list` is no id."""
    position: int | None
    quantity: float | None
    price: float
    currency: str
    order: str
    storefront: str


class Visits(NamedTuple):
    """The times, in rising order, of one id's events and of its clicks that have no `list`."""

    events: "Longs"
    clicks: "Longs"


class Rules(NamedTuple):
    window: int
    """How long after a click a purchase is credited to it. Like all times here, in microseconds."""
    experiments: Mapping[int, Experiment]
    """By number."""
    gaps: Sequence[tuple[int, int]]
    """The periods whose counts of lists were lost."""
    since: int
    """An earlier version has counted the events before this time."""
    admitted: Container[str] = ()
    """The sources' rows, placements' rows and storefronts that may be counted."""


@dataclass(slots=True)
class _Sale:
    purchase: PastAction
    click: PastAction | None
    """The event whose list has the credit, which may be the purchase itself."""
    bought: float
    kept: float

    def worth(self, quantity: float) -> int:
        return round(min(1000 * quantity * max(self.purchase.price, 0), _LARGEST))


def source_row(listed: ListId) -> str:
    return f"source:{listed.source}:{listed.generation}"


def credit(
    actions: Iterable[PastAction],
    visits: Mapping[str, Visits],
    since: Mapping[str, int],
    rules: Rules,
) -> dict[str, Tables]:
    """What each of a person's linked ids adds, by its events from its time in `since` on."""
    added = {user: _Tally(rules, since[user]) for user in visits}
    sales: dict[str, list[_Sale]] = defaultdict(list)
    last_clicks: dict[str, PastAction] = {}
    seen: set[tuple[ListId | None, str, int]] = set()
    for action in sorted(actions, key=lambda each: each[:4]):
        tally, listed = added[action.user], action.listed
        is_valid = listed and (action.position or not listed.row)
        if action.kind == REFUND:
            _take_back(action, sales[action.item])
            continue
        click = action if is_valid else None
        if action.kind == PURCHASE:
            last = last_clicks.get(action.product)
            if not click and last and action.time - last.time <= rules.window:
                click = last
            quantity = 1 if action.quantity is None else action.quantity
            sales[action.item].append(_Sale(action, click, quantity, quantity))
        elif click and action.kind == CLICK:
            last_clicks[action.product] = action
        if action.has_list and not click:
            tally.stray(action)
        if action.kind != PURCHASE and (entry := (listed, action.item, action.kind)) not in seen:
            seen.add(entry)
            tally.event(action, bool(click))
    for some in sales.values():
        for sale in some:
            added[sale.purchase.user].sale(sale)
    return {user: tally.with_experiments(user, visits[user]) for user, tally in added.items()}


def _take_back(refund: PastAction, sales: list[_Sale]) -> None:
    """From its own order first, and else the newest. With no quantity, one whole purchase goes."""
    standing = [sale for sale in reversed(sales) if sale.kept]
    if refund.order:
        standing = [sale for sale in standing if sale.purchase.order == refund.order] or standing
    left = abs(refund.quantity or (standing[0].kept if standing else 0))
    for sale in standing:
        taken = min(left, sale.kept)
        sale.kept, left = sale.kept - taken, left - taken


class _Tally:
    """What one id adds."""

    def __init__(self, rules: Rules, since: int) -> None:
        self._rules, self._since = rules, since
        self._tables: Tables = defaultdict(lambda: defaultdict(int))
        self._clicks: list[int] = []
        self._sales: list[_Sale] = []

    def stray(self, action: PastAction) -> None:
        if action.time >= self._since:
            measure = "not_in_list" if action.listed else "unknown_ids"
            self._tables[TOTALS][f"{EVERYTHING}:{measure}"] += 1

    def event(self, action: PastAction, is_credited: bool) -> None:
        if action.kind == CLICK:
            self._clicks.append(action.time)
        if not is_credited:
            return
        amounts = {"clicks" if action.kind == CLICK else "others": 1}
        if action.kind == CLICK and action.position:
            amounts[str(min(action.position, POSITIONS))] = 1
        self._add(action, action, amounts)

    def sale(self, sale: _Sale) -> None:
        currency, worth = sale.purchase.currency, sale.worth(sale.kept)
        amounts = {f"refunded/{currency}": sale.worth(sale.bought) - worth}
        if sale.kept or not sale.bought:
            self._sales.append(sale)
            amounts |= {"purchases": 1} | bin_field("revenue", currency, worth)
        if sale.click:
            self._add(sale.purchase, sale.click, amounts)

    def with_experiments(self, user: str, visits: Visits) -> Tables:
        """Adds what the user did during each experiment, with or without a list."""
        for number, experiment in self._rules.experiments.items():
            start, end = max(experiment.start, self._since), experiment.end or _NEVER
            if not _between(visits.events, start, end):
                continue
            spent = Counter[str]()
            for sale in self._sales:
                if start <= sale.purchase.time < end:
                    spent[sale.purchase.currency] += sale.worth(sale.kept)
            clicks = _between(visits.clicks, start, end)
            clicks += sum(start <= time < end for time in self._clicks)
            amounts = {"active": 1, "buyers": int(bool(spent))}
            amounts |= bin_field("browsed", "", min(clicks, MOST_CLICKS))
            for currency, worth in spent.items():
                amounts |= bin_field("spent", currency, min(worth, _LARGEST))
            self._put(f"experiment:{number}", experiment.arm(user), amounts)
        return {name: dict(table) for name, table in self._tables.items() if table}

    def _add(self, action: PastAction, click: PastAction, amounts: dict[str, int]) -> None:
        """Credits `action` to the list of `click`."""
        rules, listed = self._rules, click.listed
        if not listed or action.time < self._since:
            return
        if any(start < click.time <= end for start, end in rules.gaps):
            amounts |= {f"gap_{name}": 1 for name in ("clicks", "purchases") if name in amounts}
        overall = {name: amount for name, amount in amounts.items() if not name.isdigit()}
        self._put(TOTALS, EVERYTHING, overall)
        if (source := source_row(listed)) in rules.admitted:
            self._put(TOTALS, source, overall)
        if (row := str(listed.row)) in rules.admitted:
            storefront = "@" + (click.storefront or action.storefront)
            row += storefront if storefront in rules.admitted else ""
            self._put(f"day:{action.time // DAY_MICROSECONDS}", row, amounts)
        experiment = rules.experiments.get(listed.experiment)
        if not experiment or listed.arm >= len(experiment.arms):
            return
        if action.time < (experiment.end or _NEVER):
            crossed = int(experiment.arm(click.user) != listed.arm)
            self._put(f"experiment:{listed.experiment}", listed.arm, overall)
            self._put(f"experiment:{listed.experiment}", "", {"crossed": crossed})

    def _put(self, table: str, row: str | int, amounts: Mapping[str, int]) -> None:
        fields = self._tables[table]
        for measure, amount in amounts.items():
            if amount:
                fields[f"{row}:{measure}"] += amount


def _between(times: "Longs", start: int, end: int) -> int:
    return int(times.searchsorted(end) - times.searchsorted(start))


def difference(new: Tables, old: Tables) -> Tables:
    changes: Tables = {}
    for name in new.keys() | old.keys():
        if (ours := new.get(name, {})) != (theirs := old.get(name, {})):
            every = ((each, ours.get(each, 0) - theirs.get(each, 0)) for each in ours | theirs)
            changes[name] = {field: amount for field, amount in every if amount}
    return changes
