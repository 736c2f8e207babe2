"""Settings: one flat set of names, from flags, `HEADRACE_*` variables and `headrace.toml`."""

from headrace.settings.api import ApiSettings
from headrace.settings.catalog import CatalogSettings
from headrace.settings.events import EventSettings
from headrace.settings.kafka import KafkaSettings
from headrace.settings.model import ModelSettings
from headrace.settings.refit import RefitSettings
from headrace.settings.store import StoreSettings
from headrace.settings.worker import WorkerSettings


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
