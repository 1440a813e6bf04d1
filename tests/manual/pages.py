"""The commands and manifests of the README and of the pages under docs/."""

import re
import textwrap
from typing import NamedTuple

from dev.binaries import REPOSITORY

PAGES = {path.name: path for path in (REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md")))}
_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


class Step(NamedTuple):
    script: str
    # What the page shows that it prints.
    shown: str = ""


def blocks(page, *languages):
    found = _FENCE.findall(PAGES[page].read_text())
    return [(language, textwrap.dedent(text)) for _, language, text in found if language in languages]


def steps(page):
    """In a `console` block each command follows `$ `. An `sh` block is cut around a `cardledger serve`."""
    for language, text in blocks(page, "sh", "console"):
        text = text.replace("\\\n", "")
        if language == "console":
            yield from (Step(*each.partition("\n")[::2]) for each in re.split(r"(?m)^\$ ", text)[1:])
        else:
            yield from (Step(each) for each in re.split(r"(?m)^(cardledger serve .*)$", text) if each.strip())


def lacking(shown, printed):
    """The lines of `shown` that were not printed. Any spaces match any others, and `…` matches any text."""
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    patterns = {line: re.escape(" ".join(line.split())).replace("…", ".*") for line in shown.splitlines()}
    return [
        line for line, pattern in patterns.items() if not any(re.fullmatch(pattern, each) for each in lines)
    ]
