"""When and how the refit runs."""

from pydantic import Field

from headrace.settings.section import Section


class RefitSettings(Section):
    refit_at: str = Field(default="03:00", pattern=r"^([01]?[0-9]|2[0-3]):[0-5][0-9]$")
    """The time of day, in UTC, at which the nightly refit starts."""
    generations_kept: int = Field(default=3, ge=2)
    """How many generations stay in Redis for `rollback`, the served one included."""
    dask_address: str | None = None
    """A Dask scheduler, such as `tcp://10.0.0.5:8786`, whose workers share the refit."""
