"""Users' text, made safe to show."""


def printable(text: str) -> str:
    r"""One line with nothing that a terminal would act on.

    >>> print(printable("café\x1b[2J\n"))
    café\x1b[2J\n
    """
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def counted(count: int, thing: str) -> str:
    """
    >>> counted(1, "user"), counted(2000, "user")
    ('1 user', '2,000 users')
    """
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
