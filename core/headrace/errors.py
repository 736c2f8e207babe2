"""Errors that are shown to the user without a traceback."""


class HeadraceError(Exception):
    """Retrying will not help. The message names the thing, the cause and the mend."""


class Outage(HeadraceError):
    """A server cannot take the request now. Retrying may help."""
