"""The console: one page that talks to the API."""

from importlib.resources import files
from pathlib import PurePath

_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}

FILES: dict[str, tuple[str, bytes]] = {
    "/" if file.name == "index.html" else f"/console/{file.name}": (kind, file.read_bytes())
    for file in files(__name__).iterdir()
    if (kind := _TYPES.get(PurePath(file.name).suffix))
}
"""By path, the content type and the body."""
