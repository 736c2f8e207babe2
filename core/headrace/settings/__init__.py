"""Settings: one flat set of names, from flags, `HEADRACE_*` variables and `headrace.toml`."""

from headrace.settings.connections import KafkaSettings, StoreSettings
from headrace.settings.events import EventSettings
from headrace.settings.model import ModelSettings
from headrace.settings.services import ApiSettings, CatalogSettings, RefitSettings, WorkerSettings


class Settings(
    EventSettings,
    ModelSettings,
    StoreSettings,
    KafkaSettings,
    WorkerSettings,
    RefitSettings,
    CatalogSettings,
    ApiSettings,
):
    """Every setting. Built directly, it reads neither the environment nor a file."""
