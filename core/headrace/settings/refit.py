"""When and how the refit runs."""

from headrace.settings.section import Section


class RefitSettings(Section):
    pass
