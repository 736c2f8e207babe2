"""How the worker batches and publishes."""

from headrace.settings.section import Section


class WorkerSettings(Section):
    pass
