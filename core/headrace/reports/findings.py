"""What the console and `headrace status` say of one part of a deployment, in plain words."""

from typing import Literal

import msgspec

State = Literal["trouble", "warning", "good", "unknown"]
"""In the order in which findings are shown. Only evidence makes one good."""


class Finding(msgspec.Struct, frozen=True):
    subject: str
    state: State
    headline: str
    detail: str
    advice: str = ""
    """The one next step. In this and the detail, commands and settings stand in backticks."""
    reasons: tuple[str, ...] = ()
    """What the gate found, in its own terms."""
