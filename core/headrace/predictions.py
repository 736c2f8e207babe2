"""Predicted ratings, in the one form that the library, the command and the API give."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

if TYPE_CHECKING:
    from headrace.data.histories import Histories
    from headrace.engine import Engine


class Prediction(Struct, gc=False):
    item: str
    rating: float


class Predictions(Struct, omit_defaults=True):
    items: Annotated[list[Prediction], Meta(description="In the order in which they were named.")]
    generation: int | None
    degraded: bool = False


def predicted(engine: "Engine", histories: "Histories", items: Sequence[str]) -> list[float]:
    """For the first user. Each is the shortest decimal of its float32, so 0.1 stays in a scale."""
    return list(map(float, engine.predict(histories, 0, items).astype(str)))
