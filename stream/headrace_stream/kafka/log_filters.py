"""What aiokafka may not write to the log."""

import logging

_RETRYING = ("", ".consumer.fetcher", ".consumer.group_coordinator", ".producer.sender")
_QUIET_SECONDS = 30


def filter_aiokafka_logs() -> None:
    # At DEBUG this logger prints every request, the one that carries the SASL password too.
    logging.getLogger("aiokafka.conn").addFilter(lambda record: record.levelno > logging.DEBUG)

    # A topic that was just made has no leaders for a moment. The send is retried, and fails
    # with an error of its own if that lasts.
    logging.getLogger("aiokafka.producer.sender").addFilter(
        lambda record: record.levelno != logging.WARNING or "NotLeader" not in record.getMessage()
    )

    # While a broker is down, these repeat the same few complaints about 80 times a second.
    said_at: dict[tuple[str, int], float] = {}

    def is_news(record: logging.LogRecord) -> bool:
        line = (record.pathname, record.lineno)
        if record.levelno < logging.WARNING:
            return True
        if 0 <= record.created - said_at.get(line, 0) < _QUIET_SECONDS:
            return False
        said_at[line] = record.created
        return True

    for name in _RETRYING:
        logging.getLogger(f"aiokafka{name}").addFilter(is_news)
