import asyncio
import json
import logging
import threading
import time
from base64 import b64encode, urlsafe_b64decode
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import jwt
import pytest

from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace_cli.servers import LocalKafka
from headrace_stream.kafka.connection import kafka_errors
from headrace_stream.kafka.tokens import token_provider

SECRET = "oauth-s3cret"


class TokenServer(HTTPServer):
    """Grants unsigned JWTs, which is what Kafka's own validator takes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Grant)
        self.issued, self.seconds, self.failing = [], 600, None
        self.settings = {
            "kafka_security_protocol": "SASL_PLAINTEXT",
            "kafka_sasl_mechanism": "OAUTHBEARER",
            "kafka_sasl_username": "shop",
            "kafka_sasl_password": SECRET,
            "kafka_oauth_token_url": f"http://127.0.0.1:{self.server_port}/token",
            "kafka_oauth_scope": "kafka",
            "kafka_oauth_extensions": {"logicalCluster": "lkc-1"},
        }

    def answer(self, login, form):
        if self.failing:
            return self.failing, "trouble"
        if login != f"Basic {b64encode(f'shop:{SECRET}'.encode()).decode()}":
            return 401, {"error": "invalid_client"}
        if form["grant_type"] != ["client_credentials"]:
            return 400, {"error": "unsupported_grant_type"}
        claims = {"sub": "shop", "scope": form["scope"], "exp": time.time() + self.seconds}
        self.issued.append(jwt.encode(claims, None, "none"))
        return 200, {"access_token": self.issued[-1], "expires_in": self.seconds}


class Grant(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        status, answer = self.server.answer(self.headers["Authorization"], form)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def tokens():
    with TokenServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def kafka():
    listener = "listener.name.sasl_plaintext.oauthbearer"
    properties = {
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        # The broker then ends a connection when its token expires, as MSK's do.
        f"{listener}.connections.max.reauth.ms": 3_600_000,
        f"{listener}.sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";'
        ),
    }
    with LocalKafka(properties=properties, listeners=["SASL_PLAINTEXT"]) as server:
        yield server


@pytest.fixture
def secured(site, tokens):
    site.configure(**tokens.settings, kafka_bootstrap=site.kafka.addresses["SASL_PLAINTEXT"])
    site.configure(kafka_list_topic=f"{site.topic}-lists")
    return site


def token_of(**given):
    settings = Settings(**given)
    with kafka_errors(settings):
        return asyncio.run(token_provider(settings).token())


def test_a_worker_outlives_its_tokens_and_logs_none(secured, tokens, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    tokens.seconds = 3
    with secured.worker():
        for item in "tea", "pot", "mug":
            time.sleep(tokens.seconds * (item != "tea"))
            secured.click([("ann", item)])
            secured.settle()
    secured.audit()
    logged = caplog.text + "".join(capfd.readouterr())
    assert "Authenticated via OAUTHBEARER" in logged
    assert not [secret for secret in (SECRET, *tokens.issued) if secret in logged]


@pytest.mark.parametrize(
    ("change", "mend"),
    [
        (
            {"kafka_sasl_password": "wrong"},
            r"token server.*\(invalid_client\).*kafka_sasl_password",
        ),
        ({"kafka_oauth_scope": "other"}, r"Kafka.*\(.*insufficient_scope\).*kafka_oauth_scope"),
    ],
)
def test_a_refused_login_stops_the_worker_and_names_the_mend(secured, change, mend):
    secured.configure(**change)
    with pytest.raises(HeadraceError, match=mend), secured.worker():
        pass


@pytest.mark.parametrize(("seconds", "fetches"), [(600, 1), (0, 2)])
def test_a_token_is_used_again_while_it_is_fresh(tokens, seconds, fetches):
    provider, tokens.seconds = token_provider(Settings(**tokens.settings)), seconds
    given = [asyncio.run(provider.token()) for _ in range(2)]
    assert given[-1] == tokens.issued[-1] and len(tokens.issued) == fetches


@pytest.mark.parametrize("status", [200, 404, 503])
def test_a_server_that_gives_no_token_is_an_outage(tokens, status):
    tokens.failing = status
    with pytest.raises(Outage, match=f"HTTP {status}.*kafka_oauth_token_url"):
        token_of(**tokens.settings)


@pytest.mark.parametrize(
    ("broker", "region"),
    [
        ("b-1.shop.abc123.c2.kafka.eu-west-1.amazonaws.com:9098", "eu-west-1"),
        ("boot-abc123.c2.kafka-serverless.us-east-2.amazonaws.com:9098", "us-east-2"),
        ("kafka.internal:9098", "ap-south-1"),
    ],
)
def test_msk_gets_a_token_signed_for_its_region(broker, region, monkeypatch, caplog):
    """Signing makes no connection."""
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "DUMMY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_REGION", "ap-south-1")
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    token = token_of(
        kafka_bootstrap=broker,
        kafka_security_protocol="SASL_SSL",
        kafka_sasl_mechanism="AWS_MSK_IAM",
    )
    signed = parse_qs(urlsplit(urlsafe_b64decode(token + "==").decode()).query)
    assert signed["Action"] == ["kafka-cluster:Connect"]
    assert signed["X-Amz-Credential"][0].endswith(f"/{region}/kafka-cluster/aws4_request")
    assert signed["X-Amz-Signature"][0] not in caplog.text
