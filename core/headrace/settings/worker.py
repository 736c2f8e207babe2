"""How the worker batches and publishes."""

from pydantic import Field

from headrace.settings.section import Section


class WorkerSettings(Section):
    batch_size: int = Field(1000, ge=1, le=100_000)
    """The most records in one batch. The worker never waits for a batch to fill."""
    list_size: int = Field(20, ge=1, le=1000)
    """The number of items in a stored list."""
    metrics_host: str = "127.0.0.1"
    """The address of /metrics, and of a worker's /healthz and /readyz."""
    metrics_port: int | None = Field(None, ge=0, le=65535)
    """Their port. Unset, it is the first free one from 9464; 0 is any free one."""
    coverage_window: int = Field(10_000, ge=1, le=1_000_000)
    """Cold start and coverage are measured over this many of the fleet's newest lists."""
