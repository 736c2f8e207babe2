"""The time in a replay of past events."""

from headrace.events.batch import Events


class EventClock:
    """Now is the newest event time that is not in the future, in Unix microseconds."""

    def __init__(self) -> None:
        self.now = 0

    def __call__(self, events: Events, arrival: int) -> int:
        self.now = int(events.time.max(initial=self.now, where=events.time <= arrival))
        return self.now
