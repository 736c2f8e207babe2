"""A client of a schema registry with Confluent's API."""

import ssl
from typing import Any
from urllib.parse import quote

import msgspec
import urllib3

from headrace.errors import HeadraceError, Outage
from headrace.events.values import MAX_RECORD_BYTES
from headrace.settings.events import EventSettings

_TIMEOUT_SECONDS = 5
# The registry's own codes: no such subject, version or schema, or no right to this one.
_NO_SCHEMA = {40301, 40401, 40402, 40403}


class Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class Registered(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str = "AVRO"
    references: list[Reference] | None = None


class _Problem(msgspec.Struct):
    error_code: int


class Registry:
    """Nothing here retries or remembers. None means that the registry has no such schema."""

    def __init__(self, url: str, settings: EventSettings) -> None:
        self._url, self._name = url.rstrip("/"), f"the schema registry at {url}"
        password = settings.schema_registry_password
        login = password and f"{settings.schema_registry_username}:{password.get_secret_value()}"
        self._pool = urllib3.PoolManager(
            headers=urllib3.make_headers(basic_auth=login or None),
            timeout=_TIMEOUT_SECONDS,
            retries=False,  # Nor does it follow redirects, which could take the login elsewhere.
            ssl_context=_tls_context(settings) if url.startswith("https") else None,
        )

    def by_id(self, schema_id: int) -> Registered | None:
        return self._get(f"/schemas/ids/{schema_id}")

    def by_reference(self, reference: Reference) -> Registered | None:
        subject = quote(reference.subject, safe="")
        return self._get(f"/subjects/{subject}/versions/{reference.version}?deleted=true")

    def _get(self, path: str) -> Registered | None:
        status, body = self._request(path)
        if status == 200 and (found := _decoded(body, Registered)):
            return found  # type: ignore[no-any-return]
        problem = _decoded(body, _Problem)
        if status in (403, 404) and problem and problem.error_code in _NO_SCHEMA:
            return None
        if status in (401, 403):
            raise HeadraceError(
                f"{self._name} refused the login; "
                "check schema_registry_username and schema_registry_password"
            )
        # Any other 404 is a proxy's or a wrong path's, and says nothing about the record.
        raise Outage(f"{self._name} gave no schema (HTTP {status}); check schema_registry_url")

    def _request(self, path: str) -> tuple[int, bytes]:
        try:
            with self._pool.request("GET", self._url + path, preload_content=False) as answer:
                return answer.status, answer.read(MAX_RECORD_BYTES)
        except urllib3.exceptions.HTTPError as error:
            if error.args and isinstance(cause := error.args[0], ssl.SSLCertVerificationError):
                raise HeadraceError(
                    f"{self._name} has a certificate that cannot be trusted "
                    f"({cause.verify_message}); name its authority with schema_registry_ca_file"
                ) from None
            raise Outage(f"{self._name} is not answering ({error})") from None


def _decoded(body: bytes, kind: type) -> Any:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def _tls_context(settings: EventSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.schema_registry_ca_file)
        if certificate := settings.schema_registry_cert_file:
            # Given no password, OpenSSL would ask on the terminal.
            context.load_cert_chain(certificate, settings.schema_registry_key_file, password="")
    except OSError as error:
        raise HeadraceError(
            f"the schema registry's TLS files cannot be loaded ({error}); check "
            "schema_registry_ca_file, schema_registry_cert_file and schema_registry_key_file"
        ) from None
    return context
