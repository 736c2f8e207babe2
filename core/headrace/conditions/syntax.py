"""From a condition's text to its tree. The parser sees only allowed words and signs."""

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from headrace.conditions.columns import readings
from headrace.errors import HeadraceError

MOST_CHARACTERS = 4000
MOST_WORDS = 120
"""Names, keywords and signs. The values of an IN do not count."""
MOST_BRACKETS = 8

FUNCTIONS = (
    *("abs", "round", "floor", "ceil", "coalesce", "now"),
    *("lower", "upper", "contains", "starts_with", "ends_with"),
    *("min", "max", "sum", "avg"),
)
_KEYWORDS = ("and", "or", "not", "in", "is", "null", "true", "false", "like", "ilike", "between")
_CLOCKS = ("current_date", "current_timestamp")
_SIGNS = ("=", "==", "!=", "<>", "<", "<=", ">", ">=", "+", "-", "*", "/", "(", ")", ",", ".")
_VALUES = (TokenType.STRING, TokenType.NUMBER)
_DIALECT = sqlglot.Dialect.get_or_raise(None)


def refusal(cause: str, part: object) -> HeadraceError:
    """A condition is a caller's text, so it is always quoted."""
    return HeadraceError(f"the condition has {str(part)[:80]!r}, {cause}")


def read_tree(text: str) -> exp.Expr:
    if len(text) > MOST_CHARACTERS:
        raise HeadraceError(f"a condition has at most {MOST_CHARACTERS:,} characters")
    try:
        (tree,) = _DIALECT.parser().parse_into(
            exp.Condition, _allowed(_DIALECT.tokenize(text)), text
        )
    except TokenError:
        raise refusal("in which a quote is not closed", text) from None
    except ParseError as error:
        place = error.errors[0].get("highlight") if error.errors else None
        raise refusal("where it stops making sense", place or text) from None
    except RecursionError:
        raise refusal("which is nested too deeply", text) from None
    if tree is None:
        raise HeadraceError("the condition is empty; write one such as price < 20")
    return tree


def _allowed(tokens: list[Token]) -> list[Token]:
    """Any other word becomes a name, so a column may be called `group`, and nothing is a query."""
    kept: list[Token] = []
    depth = words = 0
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        word, kind = token.text.lower(), token.token_type
        before_value = following is not None and following.token_type in _VALUES
        is_unit = [each.token_type for each in kept[-2:-1]] == [TokenType.INTERVAL]
        depth += (kind is TokenType.L_PAREN) - (kind is TokenType.R_PAREN)
        words += kind not in (*_VALUES, TokenType.COMMA)
        if depth > MOST_BRACKETS or words > MOST_WORDS:
            limits = f"{MOST_WORDS} names and signs, in {MOST_BRACKETS} levels of brackets"
            raise HeadraceError(f"a condition has at most {limits}")
        if kind is TokenType.NUMBER and len(readings(word)) == 1:
            raise refusal("which is no number; text goes in single quotes", token.text)
        if kind in (*_VALUES, TokenType.IDENTIFIER) or word in (*_SIGNS, *_KEYWORDS, *_CLOCKS):
            pass
        elif not word.isidentifier():
            raise refusal(
                "which is not allowed; put a name with signs in double quotes", token.text
            )
        elif before_value and word in ("date", "timestamp"):
            continue  # Text that spells a time is one already.
        elif following and following.token_type is TokenType.L_PAREN:
            if word not in FUNCTIONS:
                raise refusal(f"which is not one of {', '.join(FUNCTIONS)}", token.text)
        elif not is_unit and not (word == "interval" and before_value):
            token.token_type = TokenType.IDENTIFIER
        elif is_unit:
            token.token_type = TokenType.VAR
        kept.append(token)
    return kept
