"""Which event types must have an item."""

from headrace.events.values import STANDARD_TYPES
from headrace.settings.events import EventSettings
from headrace.settings.model import ModelSettings


def own_types(settings: EventSettings) -> set[str]:
    """The types, other than the standard ones, that the operator gave a weight."""
    return set(settings.weights) - STANDARD_TYPES if isinstance(settings, ModelSettings) else set()
