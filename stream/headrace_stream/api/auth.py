"""Who may call: the holder of a key or, where none is set, a program on this machine."""

from enum import Enum
from hashlib import sha256
from hmac import compare_digest
from http import HTTPStatus

from headrace.errors import HeadraceError
from headrace.settings.services import ApiSettings, is_loopback, split_keys
from headrace_stream.api.errors import ApiError


class Access(Enum):
    OPEN = "open"
    READ = "read"
    WRITE = "write"


def check_address(settings: ApiSettings) -> None:
    if not (settings.api_write_key or is_loopback(settings.api_host)):
        raise HeadraceError(
            f"api_host {settings.api_host} is not loopback, so others could read and erase "
            "histories; set api_read_key and api_write_key"
        )


class Auth:
    def __init__(self, settings: ApiSettings) -> None:
        # Digests have one length, so a comparison's time tells nothing of a key's.
        self._readers, self._writers = (
            [sha256(key.encode()).digest() for key in split_keys(secret)]
            for secret in (settings.api_read_key, settings.api_write_key)
        )
        self._local_host = b"localhost"

    def admit(self, access: Access, headers: dict[bytes, bytes]) -> bool:
        """Whether the caller is trusted with everything."""
        if access is Access.OPEN:
            return False
        if not self._writers:
            self._check_browser(headers)
            return True
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        digest = sha256(key.strip() if scheme.lower() == b"bearer" else b"").digest()
        reads = sum(compare_digest(digest, known) for known in self._readers)
        writes = sum(compare_digest(digest, known) for known in self._writers)
        if not (reads or writes):
            raise ApiError(
                "the key is missing or wrong; send it as `Authorization: Bearer KEY`",
                "Authorization",
                HTTPStatus.UNAUTHORIZED,
                headers={"www-authenticate": "Bearer"},
            )
        if access is Access.WRITE and not writes:
            raise ApiError("this needs the write key", "Authorization", HTTPStatus.FORBIDDEN)
        return bool(writes)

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
