"""The log, which goes to stderr."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor

from headrace_cli.terminal import printable


def configure_logs(level: int = logging.INFO) -> None:
    """Lines for people on a terminal, JSON Lines otherwise; libraries' warnings likewise."""
    stamp: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    render: list[Processor] = (
        [_escape, structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)]
        if sys.stderr.isatty()
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    structlog.configure(
        processors=[*stamp, *render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        # Looked up at each line: a progress bar replaces stderr while it shows.
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    formatter = structlog.stdlib.ProcessorFormatter
    handler = logging.StreamHandler()
    handler.setFormatter(
        formatter(foreign_pre_chain=stamp, processors=[formatter.remove_processors_meta, *render])
    )
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)


def _escape(_logger: object, _level: str, line: EventDict) -> EventDict:
    return {key: printable(part) if isinstance(part, str) else part for key, part in line.items()}
