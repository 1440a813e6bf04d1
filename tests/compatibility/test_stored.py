"""What a release stored opens whole: one test for each format, on data that the release wrote."""

import json
import re
import shutil
import time

import msgspec
import pytest
import yaml

from dev.binaries import REPOSITORY
from dev.chart.helm import Manifests, template
from dev.objects import ALLOCATED, annotations_of, name_of
from extender.cluster.embedded import EmbeddedCluster
from extender.model import kube
from extender.model.settings import parse_settings
from tests.compatibility.product import STORED, bookings, loaded, recording_report, saved, serving
from tests.explain.test_usage import Replica, half_a_card_booked

FIRST, SECOND = STORED / "41053b1", STORED / "36f7658"
each_release = pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda path: path.name)


def as_if_just_written(objects):
    """The records ran out long ago. Only their Unix times are moved, in the text as it was written."""
    last = max(kube.parse_time(each["metadata"]["creationTimestamp"]) for each in objects)
    since = int(time.time() - last)
    for notes in map(annotations_of, objects):
        for key in notes.keys() & {"cardledger.io/preemption-room", "cardledger.io/queue"}:
            notes[key] = re.sub(r"(?<=:)\d{10}\b", lambda found: str(int(found[0]) + since), notes[key])
    return objects


async def booked_after_a_start(objects, folder, settings):
    dump = saved(folder / "dump.json", as_if_just_written(objects))
    async with serving(folder, "upgraded", f"--cluster={dump}", settings=settings) as service:
        assert not any(each["refusal"] for each in (await service.nodes()).values())
        return await bookings(service)


async def test_preemption_room_1(tmp_path):
    booked = await booked_after_a_start(loaded(FIRST / "cluster.json"), tmp_path, {})
    assert booked == loaded(FIRST / "bookings.json")


async def test_queue_1_with_a_reservation_and_a_move(tmp_path):
    settings = {"queue": {"reserveAfter": 0, "moves": "evict"}}
    booked = await booked_after_a_start(loaded(SECOND / "cluster.json"), tmp_path, settings)
    assert booked == loaded(SECOND / "bookings.json")


async def test_booking_digest_1_is_believed_before_an_edited_record(tmp_path):
    objects = [each for each in loaded(SECOND / "cluster.json") if name_of(each) in ("n2", "fixed")]
    annotations_of(objects[1])[ALLOCATED] = "GPU-n2-0,NVIDIA,1,0:;"
    booked = await booked_after_a_start(objects, tmp_path, {})
    assert booked == [line for line in loaded(SECOND / "bookings.json") if " fixed: " in line] != []


async def test_card_time_1_on_the_lease_goes_into_the_daily_totals_once():
    lease = loaded(SECOND / "lease.json")
    api, counted_to = EmbeddedCluster([lease]), float(*annotations_of(lease).values())
    for now in counted_to + 600, counted_to + 1000:
        replica = await Replica(half_a_card_booked(), api, ("default", "leader")).start(now)
        await replica.run(now)
        assert replica.seconds() == {"warm": (now - counted_to) / 2}
    assert annotations_of(api.stores["Lease"].load(("default", "leader.standby"))) == {}


@each_release
def test_a_recording_gives_the_same_comparison(release, tmp_path):
    report = recording_report(release / "recording.jsonl", tmp_path)
    assert report == loaded(release / "recording-report.json")


def is_within(given, read):
    if isinstance(given, dict):
        return all(is_within(value, read[key]) for key, value in given.items())
    if isinstance(given, list):
        return len(given) == len(read) and all(map(is_within, given, read))
    return given == read


@each_release
def test_every_setting_keeps_its_value(release):
    text = (release / "settings.yaml").read_text()
    assert is_within(yaml.safe_load(text), json.loads(msgspec.json.encode(parse_settings(text))))


@each_release
def test_every_chart_value_arrives(release, tmp_path):
    """As under `helm upgrade --reuse-values`, which has the release's defaults and none of the new ones."""
    chart = shutil.copytree(REPOSITORY / "charts/cardledger", tmp_path / "chart")
    values = (release / "values.yaml").read_text()
    (chart / "values.yaml").write_text(values)
    rendered = template(chart=chart)
    assert [mark for mark in re.findall(r"marked[\w/-]+|700\d", values) if mark not in rendered] == []
    (settings,) = filter(
        None, (each["data"].get("settings.yaml") for each in Manifests(rendered).all("ConfigMap"))
    )
    assert parse_settings(settings) == parse_settings((release / "settings.yaml").read_text())
