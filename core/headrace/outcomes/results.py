"""An experiment's result, made from the stored counts."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from headrace.outcomes.amounts import Bin, Exchange, cap_of, capped, read_bins
from headrace.outcomes.experiments import Experiment
from headrace.outcomes.lift import Lift, Sums, Verdict, is_uneven, lift
from headrace.outcomes.rates import DAY, Counts, Rates, by_row, date_of, rates
from headrace.outcomes.wording import summary
from headrace.placements.definition import SitePlacement

MEASURES = "revenue", "conversion", "clicks"
"""The first that has any events gives a variant's verdict."""
_FEWEST_BUCKETS = 10
_FEWEST_STRAYS, _MOST_STRAY_SHARE = 20, 0.1


class Counted(NamedTuple):
    experiment: Experiment
    rows: dict[str, Counts]
    served: list[int]
    """By arm, about how many users got a list."""
    users: list[int]
    """By arm, about how many got a list or sent an event."""
    recountable: bool


class Measure(msgspec.Struct, frozen=True):
    per_user: float
    lift: Lift | None = None
    verdict: Verdict | None = None
    more_data: float | None = None
    """While it is too early: a guess at how much more is needed, where 1 is as much again."""
    more_days: int | None = None
    """The same at the rate so far, once the experiment is a day old."""


class GroupResult(msgspec.Struct, frozen=True):
    placement: str
    share: float
    users_served: int
    credited: Rates
    revenue: Measure
    conversion: Measure
    clicks: Measure
    judged_by: str
    verdict: Verdict | None
    """None for the control group."""
    users: int = 0
    """Those who got a list or sent an event."""
    capped_users: int = 0
    capped_revenue: float = 0
    """What `revenue` leaves out, because those users spent more than `revenue_cap`."""
    worth: float | None = None
    """The revenue that its users brought in above the control group's rate."""
    rules: SitePlacement | None = None
    summary: str = ""
    """The verdict as a sentence."""


class ExperimentReport(msgspec.Struct, frozen=True):
    placement: str
    control_share: float
    treated: Rates
    control: Rates
    click_lift: Lift | None
    purchase_lift: Lift | None
    """With `treated` and `click_lift`, a summary of the first variant."""
    groups: list[GroupResult] = []
    """The control group first. Empty for one that was counted by list and not by user."""
    running: bool = False
    first_day: str | None = None
    last_day: str | None = None
    days: float = 0
    users: int = 0
    warnings: list[str] = []
    number: int = 0
    kept: str = ""
    currency: str = ""
    revenue_cap: float | None = None
    recountable: bool = False
    """False if an earlier version counted some of it. No refund or purge changes that part."""


def sums_of(share: float, bins: list[Bin]) -> Sums:
    """From users' totals."""
    members, total = sum(each.members for each in bins), sum(each.total for each in bins)
    return Sums(share, members, total, sum(each.size * each.total for each in bins))


def result(counted: Counted, exchange: Exchange, now: float) -> ExperimentReport:
    experiment, rows = counted.experiment, counted.rows
    first, last, arms = experiment.start / 1e6, experiment.end / 1e6 or now, experiment.arms
    days, own = max(last - first, 0) / DAY, [rows[str(arm)] for arm in range(len(arms))]
    spent = [exchange.converted(read_bins(counts, "spent")) for counts in own]
    cap = cap_of([each for bins in spent for each in bins])
    users = [max(about, int(c["active"])) for about, c in zip(counted.users, own, strict=True)]

    def sums(arm: int, name: str) -> Sums:
        bins = {
            "revenue": capped(spent[arm], cap),
            "conversion": [Bin(1, own[arm]["buyers"], own[arm]["buyers"])],
            "clicks": [each for _, each in read_bins(own[arm], "browsed")],
        }
        share, *found = sums_of(arms[arm].share, bins[name])
        earlier = (rows[f"{arm}:{name}"][part] for part in Sums._fields[1:])
        return Sums(share, *map(sum, zip(found, earlier, strict=True)))

    def measure(arm: int, name: str) -> Measure:
        per_user = sums(arm, name).total / max(users[arm], 1)
        if name == "conversion":  # An earlier version's sizes of groups are estimates.
            per_user = min(per_user, 1)
        if not arm:
            return Measure(per_user)
        found = lift(sums(arm, name), sums(0, name), len(MEASURES) * (len(arms) - 1))
        if not found or found.verdict() != "too early":
            return Measure(per_user, found, found.verdict() if found else "too early")
        more = max(round(found.more_needed(), 1), 0.1)
        return Measure(
            per_user, found, "too early", more, math.ceil(more * days) if days >= 1 else None
        )

    judged_by = next(
        (name for name in MEASURES if any(sums(arm, name).total for arm in range(len(arms)))),
        MEASURES[-1],
    )
    groups = []
    for arm, variant in enumerate(arms):
        revenue, conversion, clicks = (measure(arm, name) for name in MEASURES)
        credited, over = rates(Rates, own[arm], exchange), [b for b in spent[arm] if b.size > cap]
        usual = sums(0, "revenue").total * variant.share / arms[0].share
        group = GroupResult(
            *(variant.placement, variant.share, counted.served[arm], credited),
            *(revenue, conversion, clicks),
            judged_by=judged_by,
            verdict=measure(arm, judged_by).verdict,
            users=users[arm],
            capped_users=int(sum(each.members for each in over)),
            capped_revenue=round(sum(each.total - cap * each.members for each in over), 3),
            worth=round(sums(arm, "revenue").total - usual, 3) if revenue.lift else None,
            rules=experiment.rules[arm] if experiment.rules else None,
        )
        if arm:
            found = judged_by, measure(arm, judged_by).lift, days, group.worth, exchange.currency
            said = summary(variant.placement, arms[0].placement, *found)
            group = msgspec.structs.replace(group, summary=said)
        groups.append(group)
    warnings = list(_warnings(groups, int(rows[""]["crossed"])))
    currencies = {currency for counts in own for currency, _ in read_bins(counts, "spent")}
    if lacking := sorted(each or "no currency" for each in currencies if not exchange.rate(each)):
        warnings.append(
            f"Revenue leaves out prices in {', '.join(lacking)}. Set currency and currency_rates."
        )
    control, treated = groups[:2]
    return ExperimentReport(
        experiment.placement,
        control.share,
        treated.credited,
        control.credited,
        treated.clicks.lift,
        treated.conversion.lift,
        groups,
        not experiment.end,
        date_of(first),
        date_of(last),
        round(days, 2),
        sum(users),
        warnings,
        experiment.number,
        experiment.kept,
        exchange.currency,
        round(cap, 3) if cap < math.inf else None,
        counted.recountable,
    )


def _warnings(groups: list[GroupResult], crossed: int) -> Iterator[str]:
    served = [group.users_served for group in groups]
    if is_uneven(served, [group.share for group in groups]):
        found = ", ".join(
            f"{group.placement} has {group.users_served / sum(served):.1%} of the users, "
            f"not {group.share:.1%}"
            for group in groups
        )
        yield f"The split is not the one that was set: {found}. Look for requests that fail."
    credits = [group.credited for group in groups]
    credited = sum(each.clicks + each.purchases + each.others for each in credits)
    if crossed >= max(_FEWEST_STRAYS, _MOST_STRAY_SHARE * credited):
        yield (
            f"{crossed:,} of {credited:,} events named a list of another group than their user's, "
            "which hides a difference. Ask for lists under the id that events have, and cache none."
        )


def counted_by_list(share: float, exchange: Exchange, *groups: list[Counts]) -> ExperimentReport:
    """From a store's older counts, where each group is some buckets of users."""
    treated, control = (by_row(*group)[""] for group in groups)

    def sums(group: list[Counts], total: Counts, name: str) -> Sums:
        rate = total[name] / total["lists"]
        squares = sum((bucket[name] - rate * bucket["lists"]) ** 2 for bucket in group)
        return Sums(total["lists"], total[name], total[name], max(squares, total[name]))

    def lift_in(name: str) -> Lift | None:
        if any(sum(each[name] > 0 for each in group) < _FEWEST_BUCKETS for group in groups):
            return None
        return lift(sums(groups[0], treated, name), sums(groups[1], control, name))

    both = rates(Rates, treated, exchange), rates(Rates, control, exchange)
    return ExperimentReport("for-you", share, *both, lift_in("clicks"), lift_in("purchases"))
