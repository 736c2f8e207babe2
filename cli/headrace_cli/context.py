"""What every command is given: the settings, and the servers that they name."""

from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace.settings import Settings
    from headrace.store.store import Store
    from headrace_stream.changes.journal import Journal


class CommandContext(ExitStack):
    """The store is opened on first use, and closed when the command ends."""

    def __init__(self, settings: "Settings") -> None:
        super().__init__()
        self.settings = settings

    @cached_property
    def store(self) -> "Store":
        from headrace.store.store import Store

        return self.enter_context(Store.open(self.settings))

    def open_journal(self) -> "Journal":
        from headrace_stream.changes.journal import Journal

        return Journal(self.store, self.settings)
