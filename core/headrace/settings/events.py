"""How a site's records are read as events."""

from headrace.settings.section import Section


class EventSettings(Section):
    pass
