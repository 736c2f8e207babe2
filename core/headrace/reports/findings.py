"""What the console and `headrace status` say of one part of a deployment, in plain words."""

from typing import Literal

import msgspec

State = Literal["trouble", "warning", "good", "unknown"]
"""Only evidence makes a finding good. Without any it is unknown."""


class Finding(msgspec.Struct, frozen=True):
    subject: str
    state: State
    headline: str
    detail: str
    advice: str = ""
    """The one next step. In this and the detail, commands and settings stand in backticks."""
    reasons: tuple[str, ...] = ()
    """What the gate found, in its own terms."""
