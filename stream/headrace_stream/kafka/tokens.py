"""Tokens for SASL's OAUTHBEARER: from an OAuth server, or signed with AWS credentials."""

# aiokafka has no type information for these base classes.
# mypy: allow-subclassing-any

import asyncio
import logging
import os
import re
import ssl
from collections.abc import Callable
from functools import partial
from time import time
from typing import Any
from urllib.parse import quote_plus

from aiokafka import conn, errors
from aiokafka.abc import AbstractTokenProvider

from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace.settings.tls import untrusted
from headrace_stream.kafka.errors import KafkaOutage

_TIMEOUT_SECONDS = 10
_MSK_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")
_OAUTH_ERROR = re.compile(r'"error"\s*:\s*"((?:invalid|unauthorized|unsupported)_[a-z_]{1,20})"')

Token = tuple[str, float]
"""A token, and the number of seconds for which it is valid."""


class NoToken(errors.KafkaError):
    """aiokafka tries a connection again only after an error of its own kind."""

    def __init__(self, cause: HeadraceError) -> None:
        super().__init__(str(cause))
        self.cause = cause


class TokenProvider(AbstractTokenProvider):
    """Each new connection asks for a token. One token is reused for half of its lifetime."""

    def __init__(self, fetch: Callable[[], Token], extensions: dict[str, str]) -> None:
        self._fetch, self._extensions = fetch, extensions
        self._token, self._renew_at = "", 0.0

    async def token(self) -> str:
        if (now := time()) >= self._renew_at:
            try:
                self._token, seconds = await asyncio.to_thread(self._fetch)
            except HeadraceError as error:
                raise NoToken(error) from None
            self._renew_at = now + seconds / 2
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def discard(self) -> None:
        self._renew_at = 0.0


class _Authenticator(conn.OAuthAuthenticator):
    """Raises if the broker refuses a token (RFC 7628, 3.2.2), which aiokafka takes for success.

    aiokafka has no option for another authenticator, so this one replaces its own for the whole
    process. It acts only on connections that use Headrace's `TokenProvider`.
    """

    async def step(self, payload: bytes | None) -> Any:
        provider = self._sasl_oauth_token_provider
        status = re.search(rb'"status"\s*:\s*"(\w{0,40})', payload or b"")
        if status and isinstance(provider, TokenProvider):
            provider.discard()
            raise errors.SaslAuthenticationFailed(status[1].decode())
        return await super().step(payload)


conn.OAuthAuthenticator = _Authenticator


def token_provider(settings: Settings) -> TokenProvider | None:
    fetch = {"OAUTHBEARER": _from_server, "AWS_MSK_IAM": _signed}.get(settings.kafka_sasl_mechanism)
    if fetch is None:
        return None
    return TokenProvider(partial(fetch, settings), settings.kafka_oauth_extensions)


def _from_server(settings: Settings) -> Token:
    """The client credentials grant (RFC 6749, section 4.4). No error repeats the answer."""
    import httpx2  # Here, since most brokers need no HTTP.

    url, secret = settings.kafka_oauth_token_url or "", settings.kafka_sasl_password
    server = f"the token server at {url.partition('?')[0]}"
    login = settings.kafka_sasl_username or "", secret.get_secret_value() if secret else ""
    form = {"grant_type": "client_credentials"}
    if settings.kafka_oauth_scope:
        form["scope"] = settings.kafka_oauth_scope
    tls = ssl.create_default_context()
    if settings.kafka_ca_file:  # As well as the system's: the brokers' may be a private one.
        tls.load_verify_locations(settings.kafka_ca_file)
    try:
        auth = quote_plus(login[0]), quote_plus(login[1])
        answer = httpx2.post(url, data=form, auth=auth, verify=tls, timeout=_TIMEOUT_SECONDS)
    except httpx2.HTTPError as error:
        if refusal := untrusted(server, error, "kafka_ca_file"):
            raise HeadraceError(refusal) from None
        raise KafkaOutage(f"{server} is not answering ({type(error).__name__})") from None
    if answer.status_code in (400, 401, 403):
        code = _OAUTH_ERROR.search(answer.text)
        raise HeadraceError(
            f"{server} refused the login ({code[1] if code else answer.status_code}); check "
            "kafka_sasl_username, kafka_sasl_password and kafka_oauth_scope"
        )
    try:
        grant = answer.json()
        return grant["access_token"].strip(), float(grant.get("expires_in") or 0)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise KafkaOutage(
            f"{server} gave no token (HTTP {answer.status_code}); check kafka_oauth_token_url"
        ) from None


def _signed(settings: Settings) -> Token:
    try:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
    except ImportError:
        raise HeadraceError("AWS_MSK_IAM needs AWS's signer; install headrace[aws]") from None
    named = _MSK_REGION.search(settings.kafka_bootstrap)
    if not (region := named[1] if named else os.environ.get("AWS_REGION")):
        raise HeadraceError("kafka_bootstrap names no AWS region; set AWS_REGION")
    logging.getLogger("botocore").setLevel(logging.INFO)  # At DEBUG it prints what it signs.
    try:
        token, expiry_ms = generate_auth_token(region)
    except Exception as error:  # With no credentials, it is an AttributeError.
        raise KafkaOutage(
            f"no AWS credentials could be had for AWS_MSK_IAM ({type(error).__name__}); give the "
            "process a role, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        ) from None
    return token, expiry_ms / 1000 - time()
