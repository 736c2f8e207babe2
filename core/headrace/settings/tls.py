"""TLS for every client, and what to do about a certificate that is refused."""

import re
import ssl
from pathlib import Path

from headrace.errors import HeadraceError

_STRICT = "Python 3.13 and later insist on it, so issue"
_MENDS = {
    "key usage extension|Basic Constraints|Subject Key Identifier": (
        _STRICT + " the authority's certificate again with the same key and subject, adding "
        "`-addext keyUsage=critical,keyCertSign,cRLSign` to `openssl req -x509`, "
        "and put it in {setting}"
    ),
    "Authority Key Identifier": (
        _STRICT + " the server's certificate again with the extension authorityKeyIdentifier=keyid"
    ),
    "mismatch": "connect by a name that the certificate lists, or add this name to it",
    "expired|not yet valid": "renew the certificate, or correct this machine's clock",
    "": "name the authority that signed it with {setting}",
}
"""By OpenSSL's words for the cause. The first that fits is taken."""


def tls_context(
    prefix: str, ca: Path | None, certificate: Path | None, key: Path | None, password: str = ""
) -> ssl.SSLContext:
    """`prefix` starts the names of the files' settings."""
    try:
        context = ssl.create_default_context(cafile=ca)
        if certificate:
            # Given no password, OpenSSL would ask on the terminal.
            context.load_cert_chain(certificate, key, password)
    except OSError as error:
        raise HeadraceError(
            f"the TLS files cannot be loaded ({error}); check {prefix}_ca_file, "
            f"{prefix}_cert_file, and {prefix}_key_file and its password"
        ) from None
    return context


def untrusted(server: str, error: Exception, setting: str) -> str | None:
    """The message, if `error` tells of a refused certificate. Clients pass on only its text."""
    if not (found := re.search(r"certificate verify failed: (.*?)\.? \(_ssl", str(error))):
        return None
    mend = next(mend for words, mend in _MENDS.items() if re.search(words, found[1]))
    return f"{server} has a certificate that cannot be trusted ({found[1]}); " + mend.format(
        setting=setting
    )
