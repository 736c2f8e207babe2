"""The blocking client and the asynchronous one."""

from typing import Any, Self

import httpx2

from headrace.client.calls import Answer, Call, reaching
from headrace.client.routes import Routes
from headrace.errors import HeadraceError

LOCAL = "http://localhost:8000"


class Client(Routes):
    """Keeps its connections open, and may be shared by threads. `http` goes to `httpx2.Client`."""

    def __init__(self, url: str = LOCAL, key: str | None = None, **http: Any) -> None:
        self._http = httpx2.Client(**_options(url, key, http))

    def call(self, call: Call[Answer]) -> Answer:
        with reaching(self._http.base_url):
            return call.read(self._http.send(call.request(self._http)))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Routes):
    """As `Client`, with every method awaited."""

    def __init__(self, url: str = LOCAL, key: str | None = None, **http: Any) -> None:
        self._http = httpx2.AsyncClient(**_options(url, key, http))

    async def call(self, call: Call[Answer]) -> Answer:
        with reaching(self._http.base_url):
            return call.read(await self._http.send(call.request(self._http)))

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _options(url: str, key: str | None, http: dict[str, Any]) -> dict[str, Any]:
    if not url.startswith(("http://", "https://")):
        raise HeadraceError(f"the API's address has no http:// or https://; write it as {LOCAL}")
    headers = {"Content-Type": "application/json", **http.get("headers", {})}
    if key := key and key.strip():
        if not (key.isascii() and key.isprintable()):  # The library's error would repeat the key.
            raise HeadraceError("the key holds a character that no key has; copy it again")
        headers["Authorization"] = f"Bearer {key}"
    # A proxy that the environment names for the internet should not be handed the key.
    return {"timeout": 15, "trust_env": False, **http, "base_url": url, "headers": headers}
