import pytest

from headrace.store.store import Store


@pytest.fixture
def store(settings):
    with Store.open(settings) as opened:
        yield opened
