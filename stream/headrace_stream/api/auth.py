"""Who may call: the holder of a key or, where none is set, a program on this machine."""

from enum import IntEnum
from hashlib import sha256
from hmac import compare_digest
from http import HTTPStatus

from headrace.errors import HeadraceError
from headrace.settings.services import ApiSettings, is_loopback, split_keys
from headrace_stream.api.errors import ApiError


class Access(IntEnum):
    """Each includes those before it."""

    OPEN = 0
    READ = 1
    HISTORY = 2
    WRITE = 3

    def require(self, needed: "Access", what: str = "this") -> None:
        if self < needed:
            keys = "the write key" if needed is Access.WRITE else "api_history_key or the write key"
            raise ApiError(f"{what} needs {keys}", "Authorization", HTTPStatus.FORBIDDEN)


def check_address(settings: ApiSettings) -> None:
    if not (settings.api_write_key or is_loopback(settings.api_host)):
        raise HeadraceError(
            f"api_host {settings.api_host} is not loopback, so others could read and erase "
            "histories; set api_read_key and api_write_key"
        )


class Auth:
    def __init__(self, settings: ApiSettings) -> None:
        secrets = {
            Access.READ: settings.api_read_key,
            Access.HISTORY: settings.api_history_key,
            Access.WRITE: settings.api_write_key,
        }
        # Digests have one length, so a comparison's time tells nothing of a key's.
        self._keys = [
            (sha256(key.encode()).digest(), access)
            for access, secret in secrets.items()
            for key in split_keys(secret)
        ]
        self._local_host = b"localhost"

    def admit(self, needed: Access, headers: dict[bytes, bytes]) -> Access:
        """The caller's own access, which is at least what is `needed`."""
        if needed is Access.OPEN:
            return needed
        if not self._keys:
            self._check_browser(headers)
            return Access.WRITE
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        digest = sha256(key.strip() if scheme.lower() == b"bearer" else b"").digest()
        matches = [access for known, access in self._keys if compare_digest(digest, known)]
        if not matches:
            raise ApiError(
                "the key is missing or wrong; send it as `Authorization: Bearer KEY`",
                "Authorization",
                HTTPStatus.UNAUTHORIZED,
                headers={"www-authenticate": "Bearer"},
            )
        matches[0].require(needed)
        return matches[0]

    def _check_browser(self, headers: dict[bytes, bytes]) -> None:
        """A web page can reach loopback through the operator's browser, even under its own name."""
        if (host := headers.get(b"host", b"")) != self._local_host:
            text = host.decode("latin-1")
            name = text[1:].partition("]")[0] if text[:1] == "[" else text.partition(":")[0]
            if not is_loopback(name):
                raise _needs_keys("for localhost", "Host")
            self._local_host = host
        if (
            headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
            and headers.get(b"sec-fetch-dest") != b"document"  # The operator followed a link.
        ):
            raise _needs_keys("that no other site's page made", "Sec-Fetch-Site")


def _needs_keys(which: str, field: str) -> ApiError:
    message = f"without keys only requests {which} are answered; set api_read_key and api_write_key"
    return ApiError(message, field, HTTPStatus.FORBIDDEN)
