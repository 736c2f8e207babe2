"""Each test that uses `settings` runs on one Redis, and on a cluster whose slots keep moving."""

from contextlib import closing

import pytest
import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from chaos.mover import Mover
from headrace.store.store import Store
from headrace_cli.servers.process import HOST

ENOUGH_TESTS = 10


def pytest_generate_tests(metafunc):
    if "deployment" in metafunc.fixturenames:
        still = ["still"] if metafunc.config.getoption("still_cluster") else []
        metafunc.parametrize("deployment", ["single", "moving", *still])


@pytest.fixture(scope="session")
def moved():
    """How many of its own keys changed nodes during each test."""
    counts = []
    yield counts
    assert len(counts) < ENOUGH_TESTS or any(counts), "no key moved during the tests"


@pytest.fixture
def settings(settings, deployment, request):
    if deployment == "single":
        yield settings
        return
    cluster = request.getfixturevalue("cluster")
    clustered = settings.model_copy(update={"redis_url": type(settings.redis_url)(cluster.url)})
    if deployment == "still":
        yield clustered
        return
    counts = request.getfixturevalue("moved")
    with closing(Mover(cluster)) as mover, mover.in_background():
        yield clustered
    counts.append(mover.keys_moved)


@pytest.fixture
def store(settings):
    with Store.open(settings) as opened:
        yield opened


@pytest.fixture
def any_client(deployment, redis_url, request):
    """What a site would use."""
    if deployment == "single":
        client = redis.Redis.from_url(redis_url)
    else:
        port = request.getfixturevalue("cluster").nodes[0].port
        client = redis.RedisCluster(HOST, port, retry=Retry(ConstantBackoff(0.01), 100))
    with client:
        yield client
