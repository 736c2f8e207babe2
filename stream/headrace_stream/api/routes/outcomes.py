"""The route that says what lists have earned."""

from typing import Annotated

from msgspec import Meta, Struct

from headrace.outcomes.report import DailyReport
from headrace.store.lists.outcomes import USUAL_DAYS
from headrace.store.users.credits import DAYS_KEPT
from headrace_stream.api.state import Service


class Period(Struct, frozen=True, forbid_unknown_fields=True):
    days: Annotated[int, Meta(ge=1, le=DAYS_KEPT, description="UTC days, up to today.")] = (
        USUAL_DAYS
    )
    storefront: Annotated[str, Meta(description="Only this storefront's placements and days.")] = ""


async def outcomes(api: Service, query: Period) -> DailyReport:
    """Lists, clicks, purchases and revenue by placement and day, and each experiment's verdict."""
    return await api.in_thread(api.store.outcomes.report, query.days, query.storefront)
