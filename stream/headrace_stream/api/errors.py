"""Requests that are turned down, and the field at fault."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus

import msgspec

from headrace.answers import Problem
from headrace.errors import HeadraceError, Outage
from headrace.store.redis.faults import RedisFault

_PLACE = re.compile(r"(.*?)(?: - at `\$\.?(.*)`)?", re.DOTALL)
_NAMED = re.compile(r"Object (?:contains unknown|missing required) field `(.*)`", re.DOTALL)

_PLAIN = {
    r"Expected `str` (of length >= 1|matching regex '\\+S')": "it is blank; give an id",
    r"Expected `str` matching regex .*:.*": "write it as NAME:VALUE",
    r"Expected `str` of length <= (\d+)": r"it is over \1 characters long",
    r"Expected `array` of length <= (\d+)": r"it has over \1 entries",
    r"Expected `array` of length >= 1": "it is empty",
    r"Expected `(?:int|float)` <= (.*)": r"it must be at most \1",
    r"Expected `(?:int|float)` >= (.*)": r"it must be at least \1",
    r"Expected `(?:int|float)` > (.*)": r"it must be over \1",
    r"Object contains unknown field .*": "there is no such field",
    r"Object missing required field .*": "it is missing",
    r"Invalid enum value (.*)": r"\1 is not one of its choices",
}
_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "an array",
    "object": "an object",
}


class ApiError(HeadraceError):
    def __init__(
        self,
        message: str,
        field: str = "",
        status: int = HTTPStatus.BAD_REQUEST,
        *,
        others: Sequence[Problem] = (),
        headers: Mapping[str, str] = {},
    ) -> None:
        super().__init__(message)
        self.problem = Problem(message, field, list(others))
        self.status, self.headers = int(status), headers


def refuse_any(problems: list[Problem]) -> None:
    """A write is taken whole or not at all, so the corrected one can simply be sent again."""
    if problems:
        first, *others = problems
        raise ApiError(f"{first.message}; nothing was stored", first.field, others=others)


@contextmanager
def shown_to_caller(field: str, status: int = HTTPStatus.BAD_REQUEST) -> Iterator[None]:
    """Shows an error's message to the caller. Wrap the store's calls only for the write key."""
    try:
        yield
    except (Outage, RedisFault):
        raise
    except HeadraceError as error:
        raise ApiError(str(error), field, status) from None


@contextmanager
def naming_the_field(within: str = "") -> Iterator[None]:
    """Turns what msgspec raises into a refusal."""
    try:
        yield
    except msgspec.ValidationError as error:
        found = _PLACE.fullmatch(str(error))
        assert found
        cause, field = found[1], within + (found[2] or "")
        if named := _NAMED.fullmatch(cause):
            field = f"{field}.{named[1]}".removeprefix(".")
        field = field[:200] or "body"
        raise ApiError(f"{field}: {_plain(cause[:300])}", field) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ApiError(f"the body cannot be read as JSON: {error}", "body") from None


def _plain(cause: str) -> str:
    """msgspec's words as a sentence for a person."""
    if wrong_kind := re.fullmatch(r"Expected `([\w |]+)`, got `\w+`", cause):
        kinds = [_KINDS.get(kind, kind) for kind in wrong_kind[1].split(" | ") if kind != "null"]
        return f"it must be {' or '.join(kinds)}"
    for pattern, words in _PLAIN.items():
        if found := re.fullmatch(pattern, cause, re.DOTALL):
            return found.expand(words)
    return cause
