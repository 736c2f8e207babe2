from store.conftest import store  # noqa: F401
