"""What `headrace status` says of outcomes and experiments."""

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
    for total in report.sources:
        yield f"Source {total.source}", _rates(total)
        for part in report.generations:
            if part.source == total.source:
                yield f"  Generation {part.generation or 'none'}", _rates(part)
    for row in report.placements:
        variant = f" as {row.variant}" if row.variant != row.placement else ""
        yield f"Placement {row.placement}{variant}", f"{_GIVEN[row.given]}, last 30 days"
        yield "  Outcomes", _rates(row)
        if clicks := row.clicks_by_position[:_POSITIONS_SHOWN]:
            yield "  By position", "clicks: " + " / ".join(f"{count:,}" for count in clicks)
    for experiment in report.experiments:
        yield from _experiment(experiment) if experiment.groups else _by_list(experiment)


def _experiment(experiment: ExperimentReport) -> Rows:
    yield (
        f"Experiment on {experiment.placement}",
        f"{'running' if experiment.running else 'ended'}, {experiment.first_day} to "
        f"{experiment.last_day} ({experiment.days:.1f} days), {counted(experiment.users, 'user')}",
    )
    yield from (("  Warning", warning) for warning in experiment.warnings)
    for group in experiment.groups:
        verdict = f"{group.verdict}, by {group.judged_by}" if group.verdict else "the control group"
        size = f"{100 * group.share:g}% of users, {group.users_served:,} served"
        yield f"  {group.placement}", f"{verdict}; {size}"
        yield "    Clicks", _measure(group.clicks, "{:,.3f} per user")
        yield "    Conversion", _measure(group.conversion, "{:.2%} of users")
        yield "    Revenue", _measure(group.revenue, "{:,.2f} per user")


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


def _rates(rates: Rates) -> str:
    return (
        f"{rates.lists:,} lists, {rates.clicks:,} clicks ({rates.clicks_per_list:.3f} per list), "
        f"{rates.purchases:,} purchases ({rates.purchases_per_list:.4f} per list)"
    ) + (f", revenue {rates.revenue:,.2f}" if rates.revenue else "")


def _lift(lift: Lift | None) -> str:
    if not lift:
        return "too few users have any yet"
    if lift.high > 100:
        return f"{lift.estimate:+.1%} (from {lift.low:+.1%} up)"
    return f"{lift.estimate:+.1%} ({lift.low:+.1%} to {lift.high:+.1%})"
