"""Requests that arrive together are answered together, and none waits for company."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

Question = TypeVar("Question")
Answer = TypeVar("Answer")


class Gatherer(Generic[Question, Answer]):
    def __init__(self, answer_all: Callable[[list[Question]], list[Answer]]) -> None:
        self._answer_all = answer_all
        self._waiting: list[tuple[Question, asyncio.Future[Answer]]] = []

    def ask(self, question: Question) -> asyncio.Future[Answer]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._flush)
        future = loop.create_future()
        self._waiting.append((question, future))
        return future

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        if waiting := [each for each in waiting if not each[1].cancelled()]:
            self._settle(waiting)

    def _settle(self, waiting: list[tuple[Question, asyncio.Future[Answer]]]) -> None:
        """A failure is narrowed down by halves, so that it reaches only its own request."""
        try:
            answers = self._answer_all([question for question, _ in waiting])
        except Exception as error:
            if half := len(waiting) // 2:
                self._settle(waiting[:half])
                self._settle(waiting[half:])
            else:
                waiting[0][1].set_exception(error)
        else:
            for (_, future), answer in zip(waiting, answers, strict=True):
                future.set_result(answer)
