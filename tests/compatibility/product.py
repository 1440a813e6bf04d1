"""A checkout of cardledger, as its users meet it: a command, a service, a chart and docs."""

import json
import os
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from dev.binaries import REPOSITORY
from dev.objects import Json
from dev.service import CARDLEDGER, Service

FIXTURES = Path(__file__).with_name("release")
# Another checkout, with its own .venv, to use in place of this one.
_OTHER = os.environ.get("CARDLEDGER_CHECKOUT")
CHECKOUT = Path(_OTHER).resolve() if _OTHER else REPOSITORY
COMMAND = (str(CHECKOUT / ".venv/bin/cardledger"),) if _OTHER else CARDLEDGER


def cardledger(*words: object) -> str:
    plain = os.environ | {"COLUMNS": "200", "NO_COLOR": "1", "TERM": "dumb"}
    done = subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, env=plain)
    assert done.returncode == 0, done.stderr
    return done.stdout


def cardledger_json(*words: object) -> Any:
    return json.loads(cardledger(*words, "--json"))


def saved(path: Path, content: object) -> Path:
    path.write_text(json.dumps(content))
    return path


def fixture(name: str) -> Any:
    return json.loads((FIXTURES / name).read_text())


def doc(page: str) -> str:
    return (CHECKOUT / "docs" / page).read_text()


@asynccontextmanager
async def serving(
    folder: Path, name: str, *flags: str, settings: Json | None = None, env: dict[str, str] | None = None
) -> AsyncIterator[Service]:
    service = Service(folder, None, settings, name=name, command=COMMAND, flags=flags, env=env)
    try:
        yield await service.start()
    finally:
        service.kill()
