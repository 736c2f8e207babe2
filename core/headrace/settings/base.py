"""What every group of settings shares."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A field's docstring is its line of help. Errors never repeat a value: it may be a secret."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
    )
