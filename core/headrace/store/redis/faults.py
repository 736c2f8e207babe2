"""Why Redis cannot be used. Errors, probes and status pages all take their words from here."""

from typing import NamedTuple

from headrace.errors import HeadraceError, Outage


class FaultCause(NamedTuple):
    """It holds no address and no id, so any caller of the API may see it."""

    state: str
    """Completes the sentence "Redis is ..."."""
    mend: str

    def __str__(self) -> str:
        return f"Redis is {self.state}; {self.mend}"


NOT_ANSWERING = FaultCause("not answering", "start it, or wait for the failover")
LOADING = FaultCause("loading its data", "wait until it has finished")
BUSY = FaultCause("busy with a long script", "wait until it has finished")
FULL = FaultCause("full", "raise Redis's maxmemory")
EVICTING = FaultCause("set to evict keys", "set its maxmemory-policy to noeviction")
READ_ONLY = FaultCause("a read-only replica", "wait for the failover, or give redis_url the master")
CANNOT_SAVE = FaultCause("unable to write to its disk", "free some space there")
FEW_REPLICAS = FaultCause("short of replicas", "start them, or lower min-replicas-to-write")
CLUSTER_DOWN = FaultCause("a cluster that lacks a master", "start it, or wait for the failover")
UNTRUSTED = FaultCause("showing a certificate that is not trusted", "check redis_ca_file")
WRONG_LOGIN = FaultCause("refusing the login", "check redis_password")
TOO_OLD = FaultCause("too old", "use version 7.0 or later")
RESTARTED = FaultCause("back from a restart or a failover", "try again")
LACKS_JOURNAL = FaultCause("waiting for the changes that Kafka has", "start a worker")
BEING_RESTORED = FaultCause(
    "only partly restored", "let `headrace restore` finish, or run it again"
)
OTHER_FORMAT = FaultCause("holding a store of another format", "use the Headrace that wrote it")
UNKNOWN = FaultCause("not usable", "the server's log says why")


class RedisFault(HeadraceError):
    """The message is for the operator, and may name an address. The cause is for anyone."""

    def __init__(self, message: str, cause: FaultCause = UNKNOWN) -> None:
        super().__init__(message)
        self.cause = cause


class RedisOutage(RedisFault, Outage):
    """A fault that a running process waits out."""


def cause_of(error: Exception) -> FaultCause:
    if isinstance(error, RedisFault):
        return error.cause
    return NOT_ANSWERING if isinstance(error, Outage) else UNKNOWN
