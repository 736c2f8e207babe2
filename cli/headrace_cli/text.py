"""Users' text, made safe to show."""


def printable(text: str) -> str:
    r"""One line with nothing that a terminal would act on.

    >>> print(printable("café\x1b[2J\n"))
    café\x1b[2J\n
    """
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
