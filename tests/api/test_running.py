import json
import os
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest
import redis

from headrace.errors import HeadraceError
from headrace.settings.loading import as_environment
from headrace.store.redis import guard
from headrace.store.redis.faults import NOT_ANSWERING
from headrace_cli.servers import LocalRedis

OURS = "/v1/users/visitor-1/recommendations?k=3"
BROKEN = """
import ctypes, structlog
from headrace.settings.loading import load_settings
from headrace_stream.api.server import serve

class SlowExit:
    def __del__(self, sleep=ctypes.CDLL(None).sleep):
        sleep(1)  # As with an engine loaded: a health check comes when no thread can answer it.

def prepare():
    global kept
    kept = SlowExit()
    structlog.configure([structlog.processors.format_exc_info, structlog.processors.JSONRenderer()])
    raise TypeError("broken")

if __name__ == "__main__":
    serve(load_settings().model_copy(update={"api_port": 0, "api_processes": 1}), None, prepare)
"""
CONNECTS_WHEN_READY = """
import os, signal, socket, structlog
from headrace.settings.loading import load_settings
from headrace_stream.api.server import serve

def connect(logger, level, entry):
    if entry["event"] == "Ready":
        with socket.socket() as probe:
            error = probe.connect_ex(("127.0.0.1", load_settings().api_port))
        print("refused" if error else "connected", flush=True)
        os.kill(os.getppid(), signal.SIGTERM)
    raise structlog.DropEvent

def prepare():
    structlog.configure([connect])

if __name__ == "__main__":
    prepare()
    serve(load_settings(), None, prepare)
"""


@pytest.fixture
def own_redis():
    with LocalRedis("--appendonly", "yes") as server:
        yield server


def test_lists_are_degraded_while_redis_hangs_or_is_down_and_then_recover(own_redis, start):
    shop = start(redis_url=own_redis.url, api_timeout_seconds=0.5).fill()
    trending = shop.items("/v1/trending?k=3")
    hang, wake = (lambda n=n: own_redis.send_signal(n) for n in (signal.SIGSTOP, signal.SIGCONT))
    for fault, mend in (hang, wake), (own_redis.stop, own_redis.start):
        fault()
        answer = shop.get(OURS)
        assert (answer["degraded"], answer["source"]) == (True, "trending")
        assert [entry["item"] for entry in answer["items"]] == trending
        assert shop.get("/readyz") == {"status": "degraded", "reason": str(NOT_ANSWERING)}
        code, refusal = shop.call("POST", "/v1/events", {"user": "a", "item": "b"})
        assert (code, refusal["error"]["message"][:22]) == (503, "Redis is not answering")
        mend()
        shop.until(lambda: shop.get(OURS)["source"] == "personal")
        assert shop.get("/readyz") == {"status": "ok"}


@pytest.mark.parametrize(
    ("setting", "bad", "state", "source"),
    [
        ("maxmemory", 1, "full", "personal"),
        ("min-replicas-to-write", 1, "short of replicas", "personal"),
        ("maxmemory-policy", "allkeys-lru", "set to evict keys", "trending"),
    ],
)
def test_a_redis_that_answers_but_cannot_be_used_is_reported_with_the_true_cause(
    own_redis, start, monkeypatch, setting, bad, state, source
):
    monkeypatch.setattr(guard, "SERVER_SECONDS", 0)
    shop = start(redis_url=own_redis.url).fill()
    with redis.Redis.from_url(own_redis.url) as client:
        good = client.config_get(setting)[setting]
        client.config_set(setting, bad)
        shop.until(lambda: shop.get("/readyz")["status"] == "degraded")
        reason = shop.get("/readyz")["reason"]
        assert reason.startswith(f"Redis is {state}; ") and str(own_redis.port) not in reason
        refusal = shop.call("POST", "/v1/events", {"user": "a", "item": "b"})
        assert refusal == (503, {"error": {"message": reason}})
        assert shop.get("/v1/overview")["findings"][0]["headline"] == state.capitalize()
        assert shop.get(OURS)["source"] == source
        if source == "personal":
            assert shop.get("/v1/status")["findings"][0]["headline"] == state.capitalize()
        if state == "full":
            assert shop.ok("DELETE", "/v1/users/visitor-2")["events"] == 3
        client.config_set(setting, good)
    shop.until(lambda: shop.get("/readyz") == {"status": "ok"})


def test_a_kafka_that_is_down_is_named(start):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        api = start(kafka_bootstrap=f"127.0.0.1:{deaf.getsockname()[1]}")
        code, refusal = api.call("POST", "/v1/events", {"user": "a", "item": "b"})
    assert (code, refusal["error"]["message"][:22]) == (503, "Kafka is not answering")


def scrape(url):
    with build_opener(ProxyHandler({})).open(url, timeout=10) as answer:
        return answer.read().decode()


@pytest.mark.slow
def test_serve_says_why_its_app_did_not_start_and_exits(shop, tmp_path):
    (script := tmp_path / "broken.py").write_text(BROKEN)
    done = subprocess.run(
        [sys.executable, script],
        env=os.environ | as_environment(shop.settings) | {"HEADRACE_METRICS_PORT": "0"},
        capture_output=True,
        text=True,
        timeout=30,
    )
    assert "the API could not start" in done.stderr
    assert "in prepare" in done.stdout and "TypeError: broken" in done.stdout


def test_serve_listens_by_the_time_it_says_ready(settings, tmp_path):
    (script := tmp_path / "ready.py").write_text(CONNECTS_WHEN_READY)
    with socket.create_server(("127.0.0.1", 0)) as free:
        own = {"api_port": free.getsockname()[1], "api_processes": 1, "metrics_port": 0}
    environment = os.environ | as_environment(settings.model_copy(update=own))
    said = subprocess.check_output([sys.executable, script], env=environment, timeout=200)
    assert said == b"connected\n"


def test_serve_answers_from_its_processes_and_counts_its_lists_before_it_stops(
    shop, start, client_of, tmp_path
):
    keys = {"HEADRACE_API_READ_KEY": "r" * 20, "HEADRACE_API_WRITE_KEY": "w" * 20}
    with subprocess.Popen(
        [sys.executable, "-m", "headrace_cli", "serve", "--port", "0", "--set", "api_processes=2"],
        env=os.environ | as_environment(shop.settings) | keys | {"HEADRACE_METRICS_PORT": "0"},
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            starting, metrics, *started = (json.loads(process.stderr.readline()) for _ in range(6))
            assert [line["event"] for line in started].count("Ready") == 2
            address = urlsplit(starting["url"])
            with pytest.raises(HeadraceError, match="change --host or --port"):
                start(api_port=address.port)
            api = client_of(starting["url"], shop.settings)
            assert "generations" in api.get("/v1/status", key="w" * 20)
            assert api.items(OURS, key="r" * 20) == shop.items(OURS + "&track=false")
            for _ in range(20):  # Each on a new connection, so both processes get some.
                api.get(OURS + "&track=false", key="r" * 20)
            route = 'route="GET /v1/users/{user}/recommendations"'
            counted = f'headrace_api_requests_total{{{route},status="200"}} 21.0'
            shop.until(lambda: counted in scrape(metrics["url"]))
            series = scrape(metrics["url"])
            assert f"headrace_api_request_seconds_count{{{route}}} 21.0" in series
            assert "headrace_dead_letters 0.0" in series and "visitor-1" not in series
        finally:
            process.terminate()
        log = process.stderr.read()
    assert process.returncode == 0
    assert not any(secret in log for secret in (*keys.values(), "visitor-1", "Traceback"))
    assert [row["lists"] for row in shop.get("/v1/status")["outcomes"]["sources"]] == [1]
