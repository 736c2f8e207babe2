"""How events are weighed and the engine learns."""

from headrace.settings.section import Section


class ModelSettings(Section):
    weights: dict[str, float] = {"view": 0.5, "click": 1, "cart": 2, "purchase": 3}  # noqa: RUF012
    """The weight of each event type. A negative weight is a dislike; other types weigh 0."""
    seed: int = 0
    """Seeds every random choice of the engine."""
