"""What a client with no key can hold, on the API's port and on that of probes and metrics."""

import asyncio
import json
import socket
import time
from contextlib import ExitStack, suppress

import pytest
from prometheus_client import CollectorRegistry

from headrace.settings import Settings
from headrace_stream.api import connections, routes
from headrace_stream.monitoring import health as status_port
from headrace_stream.monitoring.health import Health, serve_status

ASK = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
POST = b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
JAVA = b"Connection: Upgrade, HTTP2-Settings\r\nHTTP2-Settings: AAEAAEAA\r\nUpgrade: h2c\r\n"
both_ports = pytest.mark.parametrize("connect", ["api", "status"], indirect=True)


@pytest.fixture
def connect(request, start):
    with ExitStack() as stack:
        if getattr(request, "param", "api") == "api":
            port = int(start().address.rpartition(":")[2])
        else:
            serving = serve_status(Health(), CollectorRegistry(), Settings(metrics_port=0))
            port = stack.enter_context(serving)

        def connect(sent=b""):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port), 30))
            client.sendall(sent)
            return client

        yield connect


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 1)
    monkeypatch.setattr(connections, "IDLE_SECONDS", 1)
    monkeypatch.setattr(status_port, "CONNECTION_SECONDS", 1)


def until_closed(client):
    """Times out, and so fails, if the server keeps the connection."""
    answer = b""
    with suppress(ConnectionError):
        while part := client.recv(1 << 16):
            answer += part
    return answer


def status(client):
    return int(client.recv(1 << 16).split()[1])


@both_ports
@pytest.mark.parametrize(
    ("opening", "filler"),
    [(ASK + b"X: ", b"x"), (ASK, b"X: y\r\n"), (b"GET /", b"x")],
    ids=["one header", "many headers", "path"],
)
def test_endless_headers_are_cut_off(connect, opening, filler):
    client = connect(opening)
    with pytest.raises(ConnectionError):
        for _ in range(400):
            client.sendall(filler * (100_000 // len(filler)))
    assert status(connect(ASK + b"\r\n")) == 200


@pytest.mark.parametrize(
    ("opening", "filler"),
    [(CHUNKED + b"2\r\n[]\r\n0\r\nX: ", b"x"), (CHUNKED + b"2;", b"x"), (b"", ASK + b"\r\n")],
    ids=["trailer", "chunk extension", "requests whose answers are not read"],
)
def test_the_other_endless_parts_of_http_are_cut_off(connect, opening, filler):
    client = connect(opening)
    with pytest.raises(ConnectionError):
        for _ in range(400):
            client.sendall(filler * (100_000 // len(filler)))


@both_ports
def test_headers_past_the_limit_get_431(connect):
    assert status(connect(ASK + b"X: " + b"x" * 15_000 + b"\r\n\r\n")) == 200
    assert status(connect(ASK + b"X: " + b"x" * 80_000 + b"\r\n\r\n")) == 431


def test_the_limit_is_for_each_request_and_spares_the_body(connect):
    client, body = connect(), b"[" + b" " * 900_000 + b"]"
    head = POST + b"X: %s\r\nContent-Length: %d\r\n\r\n" % (b"x" * 50_000, len(body))
    client.sendall(head + body + ASK + b"X: " + b"x" * 50_000 + b"\r\nConnection: close\r\n\r\n")
    assert until_closed(client).count(b"HTTP/1.1 200") == 2


def test_pipelined_requests_are_answered_in_order_and_a_head_gets_no_body(connect):
    head, last = ASK.replace(b"GET", b"HEAD"), b"GET /none HTTP/1.0\r\n\r\n"
    _, *answers = until_closed(connect(b"\r\n".join([head, ASK, last]))).split(b"HTTP/1.1 ")
    assert [each[:3] for each in answers] == [b"200", b"200", b"404"]
    assert [each.partition(b"\r\n\r\n")[2] for each in answers[:2]] == [b"", b'{"status":"ok"}']
    assert [b"connection: close" in each for each in answers] == [False, False, True]


@pytest.mark.parametrize("piece", [1, 100, 100_000])
def test_an_offer_to_upgrade_is_declined_and_the_request_keeps_its_body(connect, piece):
    event = b'{"user": "ann", "item": "mug", "id": "%d"}'
    sized = b"Content-Length: %d\r\n\r\n" % len(event % 1)
    chunked = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n"
    requests = [
        POST + JAVA + sized + event % 1,
        ASK + b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
        POST + JAVA + chunked % (len(event % 2), event % 2),
        POST + JAVA + b"Connection: close\r\n" + sized + event % 3,
    ]
    client, sent = connect(), b"".join(requests)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for start in range(0, len(sent), piece):
        client.sendall(sent[start : start + piece])
    answers = until_closed(client)
    assert answers.count(b"HTTP/1.1 ") == answers.count(b"HTTP/1.1 200") == 4
    assert answers.count(b'"accepted":1') == 3


@pytest.mark.parametrize("sent", [b"CONNECT /healthz HTTP/1.1\r\n\r\n", b"not HTTP\r\n\r\n"])
def test_a_tunnel_or_another_protocol_gets_400(connect, sent):
    assert until_closed(connect(sent)).startswith(b"HTTP/1.1 400")


@both_ports
def test_silent_and_half_sent_requests_are_closed(hurried, connect):
    silent, half = connect(), connect(ASK)
    assert until_closed(silent) == b""
    assert until_closed(half)[:12] in (b"", b"HTTP/1.1 408")


@both_ports
def test_a_byte_now_and_then_buys_no_time(hurried, connect):
    client = connect(ASK + b"X: ")
    with pytest.raises(ConnectionError):
        for _ in range(300):
            client.sendall(b"x")
            time.sleep(0.1)


def test_half_a_body_or_half_a_second_request_is_closed(hurried, connect):
    body, second = connect(POST + b"Content-Length: 9\r\n\r\n["), connect(ASK + b"\r\n")
    refused_early = connect(b"POST /none HTTP/1.1\r\nContent-Length: 2\r\n\r\n")
    assert (status(second), status(refused_early)) == (200, 404)
    second.sendall(ASK)
    refused_early.sendall(b"[]")
    assert until_closed(body) == b""
    assert "did not arrive" in json.loads(until_closed(second).split(b"\n")[-1])["error"]["message"]
    assert b"HTTP" not in until_closed(refused_early)


def test_the_servers_own_slowness_does_not_count_against_a_client(hurried, connect, monkeypatch):
    async def slow(api):
        await asyncio.sleep(3.5)
        return {}

    (route,) = (each for each in routes.ENDPOINTS if each.path == "/healthz")
    monkeypatch.setattr(route, "handler", slow)
    assert status(connect(ASK + b"\r\n")) == 200


@both_ports
def test_a_full_port_drops_its_oldest_connections_and_still_answers(connect, monkeypatch):
    for module, wait in (connections, "REQUEST_SECONDS"), (status_port, "CONNECTION_SECONDS"):
        monkeypatch.setattr(module, "MOST_CONNECTIONS", 5)
        monkeypatch.setattr(module, wait, 1000)
    silent = [connect() for _ in range(20)]
    assert status(connect(ASK + b"\r\n")) == 200
    assert [until_closed(client) for client in silent[:15]] == [b""] * 15
    silent[-1].sendall(ASK + b"\r\n")
    assert status(silent[-1]) == 200
