"""Text from users and clusters, made safe to print."""


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
