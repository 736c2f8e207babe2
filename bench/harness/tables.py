"""Markdown tables, printed a row at a time since a row may take minutes."""


def header(*names):
    print()
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def change(estimate, digits=1):
    """A relative change and its interval."""
    value, low, high = (f"{x:+.{digits}%}" for x in (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})"
