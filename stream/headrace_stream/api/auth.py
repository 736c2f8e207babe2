"""Who may call: the holder of a key or a token or, where no key is set, a local program."""

from enum import IntEnum
from hashlib import sha256
from hmac import compare_digest
from http import HTTPStatus

from headrace.client.tokens import user_of
from headrace.errors import HeadraceError
from headrace.settings.services import ApiSettings, is_loopback, split_keys
from headrace_stream.api.errors import ApiError


class Access(IntEnum):
    """What a key allows. Each level includes those before it."""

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
        # Digests are compared, so that the time taken does not reveal a key's length.
        self._keys = [
            (sha256(key.encode()).digest(), access)
            for access, secret in secrets.items()
            for key in split_keys(secret)
        ]
        self._settings, self._local_host = settings, b"localhost"
        self._origins = {origin.encode() for origin in settings.api_origins}

    def admit(self, needed: Access, headers: dict[bytes, bytes]) -> Access | str:
        """The caller's own access, which is at least what is `needed`, or their token's user."""
        if needed is Access.OPEN:
            return needed
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        key = key.strip() if scheme.lower() == b"bearer" else b""
        if self._keys:
            digest = sha256(key).digest()
            if matches := [access for known, access in self._keys if compare_digest(digest, known)]:
                matches[0].require(needed)
                return matches[0]
        else:
            self._check_host(headers.get(b"host", b""))
        # A page of an allowed origin can read the answers, so it needs a token even with no keys.
        if headers.get(b"origin") in self._origins or (
            self._settings.api_token_secret and key.count(b".") == 2
        ):
            return token_user(key.decode("latin-1"), self._settings)
        if self._keys:
            raise _unknown("the key is missing or wrong; send it as `Authorization: Bearer KEY`")
        if (
            headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
            and headers.get(b"sec-fetch-dest") != b"document"  # The operator followed a link.
        ):
            raise _needs_keys("that no other site's page made", "Sec-Fetch-Site")
        return Access.WRITE

    def _check_host(self, host: bytes) -> None:
        """Stops DNS rebinding, in which a web page points its own host name at loopback."""
        if host != self._local_host:
            text = host.decode("latin-1")
            name = text[1:].partition("]")[0] if text[:1] == "[" else text.partition(":")[0]
            if not is_loopback(name):
                raise _needs_keys("for localhost", "Host")
            self._local_host = host


def token_user(token: str, settings: ApiSettings, field: str = "Authorization") -> str:
    try:
        return user_of(token, split_keys(settings.api_token_secret))
    except HeadraceError as error:
        raise _unknown(str(error), field) from None


def _unknown(message: str, field: str = "Authorization") -> ApiError:
    return ApiError(message, field, HTTPStatus.UNAUTHORIZED, headers={"www-authenticate": "Bearer"})


def _needs_keys(which: str, field: str) -> ApiError:
    message = f"without keys only requests {which} are answered; set api_read_key and api_write_key"
    return ApiError(message, field, HTTPStatus.FORBIDDEN)
