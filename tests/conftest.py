"""Real servers, started once for the whole run and only if a test asks for them."""

import gc
import uuid

import pytest

from headrace.settings import Settings
from headrace.training import ranker
from headrace_cli.servers import LocalKafka, LocalRedis
from local_cluster import LocalCluster

# As the command does. Importing and compiling make many objects and few cycles.
gc.set_threshold(100_000)


def pytest_addoption(parser):
    parser.addoption(
        "--still-cluster",
        action="store_true",
        help="also run the store's tests on a cluster whose slots stay where they are",
    )


def pytest_collection_modifyitems(items):
    """The second process starts in the middle. With these there, only the first compiles."""
    items.sort(
        key=lambda item: item.nodeid.startswith(("tests/events/", "tests/models/", "tests/store/"))
    )


@pytest.fixture
def brief_training(monkeypatch):
    """For tests that do not judge a ranker: it gets as few epochs as on a large log.

    A small log gets up to 70, which is most of the time that its refit takes.
    """
    monkeypatch.setattr(ranker, "MOST_EPOCHS", ranker.EPOCHS)


@pytest.fixture(scope="session")
def redis_url():
    with LocalRedis() as server:
        yield server.url


@pytest.fixture(scope="session")
def shared_cluster():
    with LocalCluster() as nodes:
        yield nodes


@pytest.fixture
def cluster(shared_cluster):
    """Three masters with no keys."""
    for node in shared_cluster.nodes:
        node.call("FLUSHALL")
    return shared_cluster


@pytest.fixture(scope="session")
def kafka():
    with LocalKafka() as server:
        yield server


@pytest.fixture(scope="session")
def kafka_bootstrap(kafka):
    return kafka.bootstrap


@pytest.fixture
def settings(redis_url):
    """The shared Redis, under a key prefix that no other test has."""
    return Settings(redis_url=redis_url, key_prefix=f"test-{uuid.uuid4().hex[:12]}")
