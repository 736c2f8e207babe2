"""Wording that makes plain whether ratings are in use."""

from pathlib import Path
from typing import TYPE_CHECKING

from headrace_cli.terminal import say, warn
from headrace_cli.text import counted

if TYPE_CHECKING:
    from headrace.settings.model import ModelSettings
    from headrace.store.generations import Generation
    from headrace_batch.rating_census import RatingCensus


def tell_of_ratings(path: Path, census: "RatingCensus", settings: "ModelSettings") -> None:
    if ratings := census.ratings:
        say(
            f"{path}: {counted(ratings.count, 'rating')}, {ratings}; {_rule(settings.rating_scale)}"
        )
    warn_of_values(path, census, settings)


def warn_of_values(path: Path, census: "RatingCensus", settings: "ModelSettings") -> None:
    if (unused := census.unused) and settings.rating_scale:
        warn(f"{path}: rating_scale leaves out {counted(unused.count, 'value')}, {unused}.")
    elif unused:
        warn(
            f"{path}: the values of {counted(unused.count, 'click')}, {unused}, are not taken for "
            "ratings. If these are stars, set rating_scale, as in --rating-scale 1-5."
        )


def ratings_row(generation: "Generation") -> tuple[str, str]:
    if not generation.rating_scale:
        return "  Ratings", "none (they are events of type rating, or values under rating_scale)"
    low, high = generation.rating_scale
    rule = _rule(generation.settings.get("rating_scale"))
    return "  Ratings", f"{generation.ratings:,}, predicted from {low:g} to {high:g}; {rule}"


def _rule(scale: tuple[float, float] | None) -> str:
    if not scale:
        return "with no rating_scale, a low one is a like too"
    return f"one below {sum(scale) / 2:g} is a dislike"
