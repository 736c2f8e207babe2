"""Notices a column that seems to say whether a product is on sale."""

import json
import re
from collections import Counter
from unicodedata import normalize

from headrace.events.cells.values import NO, YES, is_absent, read_label, shown
from headrace.events.presets.base import Record
from headrace.settings.event_types import plain

# The stems of words in widely used languages, without their accents.
_SHOWN = (
    "a[ck]ti[vfe]|attiv|ativ|aktyw|enabled|habilit|abilit|online|live$|listed|approved|public"
    "|publish|publi[ekz]|pubblic|veroe?ffentl|gepubliceerd|opublik|visib|visiv|sichtbar|zichtbaar"
    "|widoczn|synlig|sellable|saleable|purchasable|(available)?forsale|envente|公開|上架|актив|опублик"
)
_WITHHELD = (
    "draft|entwurf|brouillon|borrador|bozza|rascunho|ar[ck]h?ivi?(e|ad|at)|hidden|hide|disabled"
    "|deleted|geloe?scht|discontinued|recalled|private|trash|offline|versteckt|gesperrt|ocult"
    f"|nascost|masque|(in|un|de|des|not|non|nicht|非)({_SHOWN})"
)
_STATE = "(status|statut|статус|状态|ステータス)$"
_STATE_OR_PLACE = "(state|estado|stato|etat|situacao)$"
_PREFIX = "(is|ist|product|produkt|item|artikel|post|listing|variant)?"
_ENDING = (
    "e?d?|[aeio]|[ai]d[ao]|at[ao]|l[eyo]|[ae]l|icht|ie?rt|ility|keit|ite|lidad|owany|ny|[^a-z]{1,4}"
)
_ON = YES | {"ja", "j", "oui", "si", "sí", "sì", "sim", "tak", "wahr", "vrai", "x", "on"}
_OFF = NO | {"nein", "nee", "non", "não", "nie", "falsch", "faux", "off"}
_MOST_STATES = 8


def unread_state(names: list[str], records: list[Record]) -> str | None:
    """What to tell about the first such column among `names` that may hide an item."""
    for name in names:
        withholds = re.match(f"{_PREFIX}({_WITHHELD})", _bare(name))
        is_named = withholds or re.match(
            f"{_PREFIX}({_SHOWN}|{_STATE}|{_STATE_OR_PLACE})", _bare(name)
        )
        cells = (row.get(name) for row in (records if is_named else records[:1000]))
        counts = Counter(read_label(cell).strip() for cell in cells if not is_absent(cell))
        states = [state for state, _ in counts.most_common()]
        if len(states) > _MOST_STATES or any(re.search(r"\d\d", state) for state in states):
            continue
        words = _OFF if withholds else _ON
        on = [each for each in states if each.lower() in words or _says(_SHOWN, each)]
        is_flag = not {*map(str.lower, states)}.isdisjoint(_ON | _OFF)
        is_told = any(_says(_WITHHELD, each) for each in states)
        is_exact = re.fullmatch(
            f"{_PREFIX}({_STATE}|({_SHOWN}|{_WITHHELD})({_ENDING}))", _bare(name)
        )
        is_state = is_exact or (is_named and (is_flag or is_told or on)) or (on and is_told)
        if is_state and len(on) < len(states):
            column = name if name.isidentifier() else f'"{name}"'
            listed = ", ".join(
                f"'{each}'"
                for each in on or (["0"] if withholds else ["1"] if is_flag else states[:1])
            )
            flag = json.dumps(f"hidden={column} NOT IN ({listed})", ensure_ascii=False)
            return (
                f"has a column {shown(name)} ({', '.join(map(shown, states))}) that may say which "
                f"items are on sale; read it with --column {flag}, or hide nothing by it with "
                "--column hidden= (the setting is catalog_columns)"
            )
    return None


def _says(stems: str, state: str) -> bool:
    return re.fullmatch(f"({stems}).{{0,4}}", _bare(state)) is not None


def _bare(text: str) -> str:
    """Without accents, letter case or punctuation."""
    return plain(normalize("NFD", text))
