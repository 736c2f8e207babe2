"""Takes a rule apart, since a quiet alert and one with a misspelt metric both return nothing."""

import re

_JOINT = re.compile(r"\s(?:and|unless|[<>]=?|[=!]=)\s|\nor\s")
_OFFSET = re.compile(r" offset \w+")


def operands(expression):
    """The sides of each comparison. Offsets are dropped: a test has no yesterday."""
    return [part.strip() for part in _JOINT.split(_OFFSET.sub("", expression))]
