"""Reads settings: flags win over `HEADRACE_*` variables, which win over `headrace.toml`."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import NoneType
from typing import NamedTuple, get_args, get_origin

from pydantic import SecretStr, ValidationError

from headrace.errors import HeadraceError
from headrace.settings import Settings

PREFIX = "HEADRACE_"
CONFIG_VARIABLE = "HEADRACE_CONFIG"
DEFAULT_CONFIG = Path("headrace.toml")
# Kubernetes sets these in every pod that has a service named `headrace` or `headrace-*` beside it.
SERVICE_LINK = re.compile(r"\w+_(SERVICE_(HOST|PORT\w*)=|PORT_\d+_(TCP|UDP)\w*=|PORT=(tcp|udp)://)")


class Given(NamedTuple):
    name: str
    value: object
    place: str
    """Where the user wrote it."""


def load_settings(config: Path | None = None, flags: Mapping[str, str] | None = None) -> Settings:
    """`config` defaults to `$HEADRACE_CONFIG`, then to `headrace.toml` if there is one.

    Errors name a setting and where it was given, never its value.
    """
    variables = {
        variable.removeprefix(PREFIX).lower(): text
        for variable, text in os.environ.items()
        if variable.startswith(PREFIX) and variable != CONFIG_VARIABLE
        if not SERVICE_LINK.match(f"{variable}={text}")
    }
    layers = [
        *_from_file(config),
        *(_from_text(name, text, PREFIX + name.upper()) for name, text in variables.items()),
        *(_from_text(name, text, "the command line") for name, text in (flags or {}).items()),
    ]
    given = {entry.name: entry for entry in layers}
    for entry in layers:
        if entry.name not in Settings.model_fields:
            raise HeadraceError(_unknown(entry))
    try:
        return Settings.model_validate({name: entry.value for name, entry in given.items()})
    except ValidationError as error:
        raise HeadraceError("; ".join(_problems(error, given))) from None


def as_environment(settings: Settings) -> dict[str, str]:
    """The variables from which another process loads the same settings, secrets included."""
    variables = {}
    for name, value in settings.model_dump(mode="json", exclude_unset=True).items():
        if isinstance(secret := getattr(settings, name), SecretStr):
            value = secret.get_secret_value()
        text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
        variables[PREFIX + name.upper()] = text
    return variables


def _from_file(path: Path | None) -> list[Given]:
    if path is None and os.environ.get(CONFIG_VARIABLE):
        path = Path(os.environ[CONFIG_VARIABLE])
    if path is None and not DEFAULT_CONFIG.exists():
        return []
    path = path or DEFAULT_CONFIG
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise HeadraceError(f"cannot read the settings file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise HeadraceError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise HeadraceError(f"{path} is not valid TOML: {error}") from None
    return [Given(name, value, str(path)) for name, value in table.items()]


def _from_text(name: str, text: str, place: str) -> Given:
    """A variable or a flag. Tables and lists are JSON, and "" unsets an optional setting."""
    field = Settings.model_fields.get(name)
    kinds = (field.annotation, *get_args(field.annotation)) if field else ()
    if text == "" and NoneType in kinds:
        return Given(name, None, place)
    is_collection = any(get_origin(kind) in (dict, list, tuple) for kind in kinds)
    # Other text, such as `1-5` or `ease,bpr`, is left to the setting's own validator.
    if not (is_collection and text.lstrip().startswith(("{", "["))):
        return Given(name, text, place)
    try:
        return Given(name, json.loads(text), place)
    except json.JSONDecodeError as error:
        raise HeadraceError(f"{name} (from {place}) is not valid JSON: {error}") from None


def _unknown(entry: Given) -> str:
    # A mangled `--set` may have a URL with its password where the name should be.
    shown = f" {entry.name}" if re.fullmatch(r"[\w.-]+", entry.name) else ""
    close = difflib.get_close_matches(entry.name.lower(), Settings.model_fields, n=1)
    advice = f"did you mean {close[0]}?" if close else "docs/guide/settings.md lists them all"
    if isinstance(entry.value, dict) and close != ["weights"]:
        advice = f"settings stand at the top of the file, not under [{entry.name}]"
    return f"unknown setting{shown} (from {entry.place}); {advice}"


def _problems(error: ValidationError, given: Mapping[str, Given]) -> Iterator[str]:
    for problem in error.errors(include_input=False):
        message = problem["msg"].removeprefix("Value error, ")
        if problem["loc"] and (entry := given.get(str(problem["loc"][0]))):
            message = f"{'.'.join(map(str, problem['loc']))} (from {entry.place}): {message}"
        yield message
