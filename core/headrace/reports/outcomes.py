"""What `headrace status` says of outcomes and experiments."""

import msgspec

from headrace.outcomes.lift import Lift
from headrace.outcomes.rates import Rates
from headrace.outcomes.report import Report
from headrace.outcomes.results import ExperimentReport, Measure
from headrace.reports.table import Rows
from headrace.reports.words import counted

_POSITIONS_SHOWN = 10
_GIVEN = {
    "user": "for a user",
    "items": "for items or a cart",
    "candidates": "ranking candidates",
    "nothing": "for anyone",
    "stored": "stored",
}


def outcome_rows(report: Report) -> Rows:
    if report.sources and not report.list_ids_seen:
        yield "List ids", "no event has carried one yet; send each answer's `list` with its clicks"
    if report.not_in_list or report.unknown_ids:
        yield (
            "Not credited",
            f"{counted(report.not_in_list, 'event')} whose item was not in the list, "
            f"{report.unknown_ids:,} whose `list` is no id or was cut short",
        )
    for start, end in report.gaps:
        yield "Gap", f"a restore lost the counts of lists from {start} to {end}"
    if report.recountable_from:
        yield "Recountable", f"no refund or purge corrects counts before {report.recountable_from}"
    for total in report.sources:
        yield f"Source {total.source}", _rates(total, report.currency)
        for part in report.generations:
            if part.source == total.source:
                yield f"  Generation {part.generation or 'none'}", _rates(part, report.currency)
    for row in report.placements:
        variant = f" as {row.variant}" if row.variant != row.placement else ""
        yield f"Placement {row.placement}{variant}", f"{_GIVEN[row.given]}, last 30 days"
        yield "  Outcomes", _rates(row, report.currency)
        if clicks := row.clicks_by_position[:_POSITIONS_SHOWN]:
            yield "  By position", "clicks: " + " / ".join(f"{count:,}" for count in clicks)
    for experiment in report.experiments:
        yield from _experiment(experiment) if experiment.groups else _by_list(experiment)


def _experiment(experiment: ExperimentReport) -> Rows:
    currency, cap = experiment.currency, experiment.revenue_cap or 0
    yield (
        f"Experiment on {experiment.placement}",
        f"{'running' if experiment.running else 'ended'}, {experiment.first_day} to "
        f"{experiment.last_day} ({experiment.days:.1f} days), {counted(experiment.users, 'user')}"
        + (f"; kept {experiment.kept}" if experiment.kept else ""),
    )
    yield from (("  Verdict", group.summary) for group in experiment.groups[1:])
    yield from (("  Warning", warning) for warning in experiment.warnings)
    if not experiment.recountable:
        yield "  Recountable", "not the part that an earlier version counted"
    for group in experiment.groups:
        verdict = f"{group.verdict}, by {group.judged_by}" if group.verdict else "the control group"
        size = f"{100 * group.share:g}% of users, {group.users_served:,} served"
        yield f"  {group.placement}", f"{verdict}; {size}"
        if group.rules:
            yield "    Rules", msgspec.json.encode(group.rules).decode()
        yield "    Clicks", _measure(group.clicks, "{:,.3f} per user")
        yield "    Conversion", _measure(group.conversion, "{:.2%} of users")
        yield "    Revenue", _measure(group.revenue, f"{{:,.2f}} {currency}".strip() + " per user")
        if group.capped_users:
            who, taken = counted(group.capped_users, "user"), _money(group.capped_revenue, currency)
            yield "    Capped", f"{who} at {_money(cap, currency)}, which leaves out {taken}"


def _measure(measure: Measure, form: str) -> str:
    text = form.format(measure.per_user)
    if measure.lift:
        text += f", {_lift(measure.lift)}: {measure.verdict}"
    if days := measure.more_days:
        text += ", over a year more" if days > 365 else f", about {counted(days, 'day')} more"
    elif measure.more_data:
        text += f", about {measure.more_data:,.1f} times as much data again"
    return text


def _by_list(experiment: ExperimentReport) -> Rows:
    yield f"Control group of {100 * experiment.control_share:g}%", _rates(experiment.control)
    yield "  Everyone else", _rates(experiment.treated)
    yield "  Lift in clicks", _lift(experiment.click_lift)
    yield "  Lift in purchases", _lift(experiment.purchase_lift)


def _money(amount: float, currency: str) -> str:
    return f"{amount:,.2f} {currency}".strip()


def _rates(rates: Rates, currency: str = "") -> str:
    text = (
        f"{rates.lists:,} lists, {rates.clicks:,} clicks ({rates.clicks_per_list:.3f} per list), "
        f"{rates.purchases:,} purchases ({rates.purchases_per_list:.4f} per list)"
    )
    if rates.revenue or rates.revenue_by_currency:
        text += f", revenue {_money(rates.revenue, currency)}"
    if rates.revenue_by_currency.keys() - {"", currency}:
        each = (_money(amount, name) for name, amount in rates.revenue_by_currency.items())
        text += f" (by currency: {', '.join(each)})"
    if rates.refunded:
        text += f", after refunds of {_money(rates.refunded, currency)}"
    if rates.set_apart:
        amount = _money(rates.set_apart_revenue, currency)
        text += f", without {counted(rates.set_apart, 'absurd purchase')} of {amount}"
    return text


def _lift(lift: Lift | None) -> str:
    if not lift:
        return "too few users have any yet"
    if lift.high > 100:
        return f"{lift.estimate:+.1%} (from {lift.low:+.1%} up)"
    return f"{lift.estimate:+.1%} ({lift.low:+.1%} to {lift.high:+.1%})"
