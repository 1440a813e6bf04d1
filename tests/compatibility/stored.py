"""What the product makes of pods and a recording that the release left behind."""

from pathlib import Path

from dev.objects import Json
from dev.service import Service
from tests.compatibility.product import FIXTURES, cardledger_json, saved


async def bookings(service: Service) -> list[str]:
    return sorted(
        "{uuid} {pod}: {memory} MiB, {cores} cores, {slots} slots, {state}, {hold}".format_map(card | each)
        for node in (await service.nodes()).values()
        for card in node["cards"]
        for each in card["bookings"]
    )


def recording_report(folder: Path) -> Json:
    a, b = saved(folder / "a.yaml", {}), saved(folder / "b.yaml", {"defaultMemory": 512})
    report = cardledger_json("ab", f"--a={a}", f"--b={b}", f"--recording={FIXTURES / 'recording.jsonl'}")
    figures = ("placed", "refused", "totalMemory", "bookedMemory")
    return {
        "pods": report["pods"],
        **{arm: {figure: report[arm][figure] for figure in figures} for arm in "ab"},
        "differences": {each["pod"]: each["difference"] for each in report["differences"]},
    }
