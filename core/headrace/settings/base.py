"""What every group of settings shares."""

from math import inf
from numbers import Integral, Real
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field

from headrace.errors import HeadraceError

Currency = Annotated[str, Field(pattern=r"^[A-Z]{3}$")]


class Section(BaseModel):
    """A field's docstring is its line of help. Errors never repeat a value: it may be a secret."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
    )


class CurrencySection(Section):
    """Both the engine and the store read prices."""

    currency: Currency | None = None
    """The currency of reported revenue, and of prices that name none. Ranking ignores prices that
    name another. Unset, revenue is reported in the commonest."""


def check_setting(name: str, kind: Any, value: Any) -> None:
    """Checks a model's argument. Whole numbers start at 1; a seed and other numbers start at 0."""
    least = int(name != "seed")
    if kind is int and not (isinstance(value, Integral) and int(value) >= least):
        raise HeadraceError(f"{name} must be a whole number from {least} up, not {value!r}")
    if kind is float and not (isinstance(value, Real) and 0 <= float(value) < inf):
        raise HeadraceError(f"{name} must be a finite number from 0 up, not {value!r}")
    if get_origin(kind) is Literal and value not in get_args(kind):
        raise HeadraceError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}")
