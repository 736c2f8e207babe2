"""docs/guide/settings.md ends in tables made from the fields. Run this file to write them anew."""

import json
from pathlib import Path

from pydantic import SecretStr

from headrace.settings import Settings

PAGE = Path(__file__).parents[2] / "docs/guide/settings.md"
MARK = "<!-- `make docs` writes what follows from the settings' docstrings. -->\n"


def shown(default):
    if default is None:
        return "unset"
    if isinstance(default, SecretStr):
        default = default.get_secret_value()
    return f"`{json.dumps(default, default=str)}`"


def fresh_page():
    lines, listed = [], set()
    for section in Settings.__bases__:
        title = section.__name__.removesuffix("Settings").replace("Api", "API")
        lines += ["", f"## {title} settings", "", "| name | default | meaning |", "|---|---|---|"]
        for name, field in section.model_fields.items():
            if name in listed:
                continue
            listed.add(name)
            assert field.description, f"{name} has no docstring"
            meaning = " ".join(field.description.split()).replace("|", r"\|")
            default = field.get_default(call_default_factory=True)
            lines.append(f"| `{name}` | {shown(default)} | {meaning} |")
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


def test_the_page_lists_every_setting_as_it_is():
    assert PAGE.read_text() == fresh_page(), "run `make docs`"


if __name__ == "__main__":
    PAGE.write_text(fresh_page())
