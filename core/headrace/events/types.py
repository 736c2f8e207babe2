"""Which event types are a site's own, and under what name a type is stored."""

import numpy as np

from headrace.arrays import name_key
from headrace.event_types import STANDARD_TYPES, usual_name, usual_spellings
from headrace.events.batch import Events
from headrace.events.identity import UNSET
from headrace.settings.events import EventSettings
from headrace.settings.model import ModelSettings


def own_types(settings: EventSettings) -> set[str]:
    """The types, other than the standard ones, that the operator gave a weight."""
    return set(settings.weights) - STANDARD_TYPES if isinstance(settings, ModelSettings) else set()


def respell(events: Events, settings: EventSettings) -> None:
    """Gives a known type's rare spelling its usual one, whose hash the engine recognises.

    Only events that have their fingerprint change, since that covers the type as it was written.
    """
    for key in np.unique_counts(events.kind).values:
        name = events.names[int(key)]
        usual = name not in usual_spellings() and usual_name(name)
        if usual and name not in own_types(settings):
            events.kind[(events.kind == key) & (events.fingerprint != UNSET)] = name_key(usual)
            events.names[name_key(usual)] = usual
