"""One call of the API: its request and how its answer is read. Both clients send these."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from inspect import Parameter, signature
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

import httpx2
import msgspec

from headrace.answers import Failure, Problem
from headrace.errors import HeadraceError, Outage

Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")


class Refused(HeadraceError):
    """The API turned the request down. `problem` names the field, and any other bad records."""

    def __init__(self, status: int, problem: Problem) -> None:
        super().__init__(status, problem)
        self.status, self.problem = status, problem

    def __str__(self) -> str:
        return f"the API answered {self.status}: {self.problem.message}"


@dataclass
class Call(Generic[Answer]):
    answer: type[Answer]
    method: str
    path: str
    """Under /v1. An id goes in the query, with - in the path: a URL's path cannot hold `..`."""
    query: Mapping[str, Any] = field(default_factory=dict)
    body: object = None

    def request(self, http: httpx2.Client | httpx2.AsyncClient) -> httpx2.Request:
        query = {name: value for name, value in self.query.items() if value is not None}
        body = None if self.body is None else msgspec.json.encode(self.body)
        return http.build_request(
            self.method, f"/v1/{self.path}", params=msgspec.to_builtins(query), content=body
        )

    def read(self, response: httpx2.Response) -> Answer:
        status = response.status_code
        try:
            if response.is_success:
                return msgspec.json.decode(response.content, type=self.answer)
            problem = msgspec.json.decode(response.content, type=Failure).error
        except msgspec.DecodeError:
            problem = Problem(f"{response.text[:200]!r} is not from Headrace; check the address")
        if response.is_server_error:
            raise Outage(f"the API answered {status}: {problem.message}")
        raise Refused(status, problem)


@contextmanager
def reaching(url: httpx2.URL) -> Iterator[None]:
    try:
        yield
    except httpx2.RequestError as error:
        raise Outage(
            f"no answer from {url.scheme}://{url.netloc.decode()} ({error!r}); "
            "check the address, or start `headrace serve`"
        ) from None


class _Blocking(Protocol):
    def call(self, call: Call[Answer]) -> Answer: ...


class _Awaiting(Protocol):
    async def call(self, call: Call[Answer]) -> Answer: ...


class route(Generic[Arguments, Answer]):
    """Turns a method that returns a `Call` into one that sends it, for both kinds of client."""

    def __init__(self, describe: Callable[Concatenate[Any, Arguments], Call[Answer]]) -> None:
        self._describe = describe

    @overload
    def __get__(self, client: _Blocking, _: type) -> Callable[Arguments, Answer]: ...
    @overload
    def __get__(self, client: _Awaiting, _: type) -> Callable[Arguments, Awaitable[Answer]]: ...
    def __get__(self, client: Any, _: type) -> Any:
        @wraps(self._describe)
        def send(client: Any, *given: Any, **named: Any) -> Any:
            return client.call(self._describe(client, *given, **named))

        return send if client is None else send.__get__(client)


def route_taking(
    request: Callable[Arguments, object],
    answer: type[Answer],
    method: str,
    path: str,
    id_field: str = "",
) -> route[Arguments, Answer]:
    """A method whose arguments are the fields of the struct `request`."""
    fields = signature(request)

    def describe(self: object, /, *given: Any, **named: Any) -> Call[Answer]:
        # An unknown option is sent too, so that the server's refusal can say what is wrong.
        known = {name: named[name] for name in named if name in fields.parameters}
        values = fields.bind(*given, **known).arguments | named
        if id_field:
            values["id"] = values.pop(id_field)
        if method == "GET":
            return Call(answer, method, path, query=values)
        return Call(answer, method, path, body=values)

    parameters = Parameter("self", Parameter.POSITIONAL_ONLY), *fields.parameters.values()
    describe.__signature__ = fields.replace(parameters=parameters)  # type: ignore[attr-defined]
    describe.__doc__ = f"Calls {method} /v1/{path}."
    return route(describe)
