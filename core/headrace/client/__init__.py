"""The API from Python. Importing this loads neither numba nor polars."""

from headrace.client.calls import Refused
from headrace.client.clients import AsyncClient, Client
from headrace.client.tokens import sign_token

__all__ = ["AsyncClient", "Client", "Refused", "sign_token"]
