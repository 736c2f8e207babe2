"""A variant's verdict as one sentence, which `status` and the console both show."""

from headrace.outcomes.lift import NEGLIGIBLE, Lift

_COMPARISONS = {
    "revenue": "{variant} earns {change} per user than {control}",
    "conversion": "{variant} turns {change} users into buyers than {control}",
    "clicks": "{variant} gets {change} clicks per user than {control}",
}


def summary(
    variant: str,
    control: str,
    measure: str,
    lift: Lift | None,
    days: float,
    worth: float | None = None,
    currency: str = "",
) -> str:
    """`worth` is the revenue that the variant's users brought above the control group's rate.

    >>> summary("home", "trending", "revenue", Lift(1.34, 0.9, 1.9), 14.2, 12_371)
    'home earns 134% more per user than trending, about 12,400 over these 14 days'
    >>> summary("new", "home", "revenue", Lift(-0.2, -0.3, -0.1), 0.4, -52.3, "EUR")
    'new earns 20% less per user than home, about 52 EUR less over this one day'
    >>> summary("new", "home", "clicks", Lift(0.2, -0.1, 0.5), 3)
    'the difference in clicks between new and home could still be chance'
    """
    if not lift:
        return f"no user of {variant} or {control} has clicked or bought"
    difference = f"the difference in {measure} between {variant} and {control}"
    if lift.verdict() == "too early":
        return f"{difference} could still be chance"
    if lift.verdict() == "no difference":
        return f"{difference} is under {NEGLIGIBLE:.0%} either way"
    way = "more" if lift.estimate > 0 else "less" if measure == "revenue" else "fewer"
    change = f"{abs(lift.estimate):,.0%} {way}"
    text = _COMPARISONS[measure].format(variant=variant, change=change, control=control)
    if measure != "revenue" or not worth:
        return text
    # An estimate deserves no more than three digits.
    amount = f"{float(f'{abs(worth):.3g}'):,.0f} {currency}".strip()
    period = f"these {days:.0f} days" if days >= 1.5 else "this one day"
    return f"{text}, about {amount}{' less' if worth < 0 else ''} over {period}"
