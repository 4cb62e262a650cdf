"""Users' names, made fit for a terminal."""

_NAME_LENGTH = 36


def printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


def shortened(text: str) -> str:
    """Generated names differ at their ends."""
    text = printable(text)
    return text if len(text) <= _NAME_LENGTH else f"...{text[3 - _NAME_LENGTH :]}"
