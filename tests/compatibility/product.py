"""cardledger as its users meet it, and what it makes of the files that a release left behind."""

import json
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from dev.objects import Json
from dev.service import CARDLEDGER, Service

# A folder for each commit that wrote a version of a format.
STORED = Path(__file__).with_name("stored")


def cardledger_json(*words: object) -> Any:
    done = subprocess.run([*CARDLEDGER, *map(str, words), "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def saved(path: Path, content: object) -> Path:
    path.write_text(json.dumps(content))
    return path


def loaded(path: Path) -> Any:
    return json.loads(path.read_text())


@asynccontextmanager
async def serving(folder: Path, name: str, *flags: str, settings=None, **options) -> AsyncIterator[Service]:
    service = Service(folder, None, settings, name=name, flags=flags, **options)
    try:
        yield await service.start()
    finally:
        service.kill()


async def bookings(service: Service) -> list[str]:
    return sorted(
        "{uuid} {pod}: {memory} MiB, {cores} cores, {slots} slots, {state}, {hold}".format_map(card | each)
        for node in (await service.nodes()).values()
        for card in node["cards"]
        for each in card["bookings"]
    )


def recording_report(recording: Path, folder: Path) -> Json:
    binpack = {"nodePolicy": "binpack", "keepInitShares": False}
    a, b = saved(folder / "a.yaml", binpack), saved(folder / "b.yaml", binpack | {"defaultMemory": 512})
    report = cardledger_json("ab", f"--a={a}", f"--b={b}", f"--recording={recording}")
    figures = ("placed", "refused", "totalMemory", "bookedMemory")
    return {
        "pods": report["pods"],
        **{arm: {figure: report[arm][figure] for figure in figures} for arm in "ab"},
        "differences": {each["pod"]: each["difference"] for each in report["differences"]},
    }
