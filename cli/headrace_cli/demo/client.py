"""The API, as a site's server calls it."""

from typing import Any

import urllib3

from headrace.errors import HeadraceError, Outage
from headrace.settings.services import ApiSettings, split_keys


class Client:
    def __init__(self, url: str, settings: ApiSettings) -> None:
        keys = split_keys(settings.api_write_key)
        headers = {"Authorization": f"Bearer {keys[0]}"} if keys else {}
        self._url = url.rstrip("/")
        self._pool = urllib3.PoolManager(headers=headers, retries=False, timeout=120)

    def get(self, route: str, **options: str | int) -> Any:
        return self._call("GET", route, fields=options)

    def post(self, route: str, body: object) -> Any:
        return self._call("POST", route, json=body)

    def _call(self, method: str, route: str, **request: Any) -> Any:
        try:
            answer = self._pool.request(method, f"{self._url}/v1/{route}", **request)
        except urllib3.exceptions.HTTPError as error:
            raise Outage(f"no answer from {self._url} ({error}); start `headrace serve`") from None
        if answer.status >= 300:
            kind = Outage if answer.status >= 500 else HeadraceError
            said = answer.data[:300].decode(errors="replace")
            raise kind(f"{self._url} answered {answer.status} to /v1/{route}: {said}")
        return answer.json()
