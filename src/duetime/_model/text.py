"""Showing text that came from users."""


def printable(text: str) -> str:
    """Escape line breaks and control characters, so that text cannot pose as other output."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def indented(text: str) -> str:
    return "".join(f"\n    {printable(line)}" for line in text.rstrip().split("\n") if line)
