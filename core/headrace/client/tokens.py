"""A token lets a browser act for one user: a JWT signed with HS256, with `sub` and `exp`."""

import time
from collections.abc import Sequence
from contextlib import suppress

import jwt
from jwt.types import Options

from headrace.errors import HeadraceError
from headrace.events.cells.values import MAX_ID_CHARACTERS, Invalid, read_id

LONGEST_SECONDS = 3600
_SKEW_SECONDS = 60
"""How far the signer's clock may be ahead."""
# PyJWT's leeway would also let a token outlive its `exp`, so `user_of` checks that claim itself.
_CHECKS: Options = {"require": ["sub", "exp"], "verify_iat": False, "verify_exp": False}


def sign_token(user: str, secret: str, seconds: int = 900) -> str:
    """`secret` is the API's `api_token_secret`. Of several, the first signs."""
    _check_user(user)
    if not 0 < seconds <= LONGEST_SECONDS:
        raise HeadraceError(f"a token lasts from 1 to {LONGEST_SECONDS} seconds, not {seconds}")
    claims = {"sub": user, "exp": int(time.time()) + seconds}
    return jwt.encode(claims, jwt.Key.from_secret(secret.partition(",")[0].strip()))


def user_of(token: str, secrets: Sequence[str]) -> str:
    """Raises unless one of the secrets signed it, and it is in date."""
    for secret in secrets:
        try:
            with suppress(jwt.InvalidSignatureError):
                key = jwt.Key.from_secret(secret)
                claims = jwt.decode(token, key, ["HS256"], _CHECKS, leeway=_SKEW_SECONDS)
                ends = int(claims["exp"])
                break
        except jwt.ImmatureSignatureError:
            raise HeadraceError(
                f"the token's `nbf` is over {_SKEW_SECONDS} s ahead; check the signer's clock"
            ) from None
        except (jwt.InvalidTokenError, TypeError, ValueError, OverflowError) as error:
            raise HeadraceError(
                f"the token is missing or bad ({str(error)[:100]}); "
                "send an HS256 JWT with `sub` and `exp`"
            ) from None
    else:
        raise HeadraceError("the token was not signed with the API's api_token_secret")
    if ends <= time.time():
        raise HeadraceError("the token has expired; get a new one")
    if ends > time.time() + LONGEST_SECONDS + _SKEW_SECONDS:
        raise HeadraceError(
            f"the token lasts too long; set `exp`, in Unix seconds, at most {LONGEST_SECONDS} ahead"
        )
    return _check_user(claims["sub"])


def _check_user(user: object) -> str:
    with suppress(Invalid):
        if isinstance(user, str) and read_id(user):
            return user
    raise HeadraceError(f"a token's user is text of 1 to {MAX_ID_CHARACTERS} characters")
