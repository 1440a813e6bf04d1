"""What release 0.1.0 offered and stored still works. Additions pass; removals fail."""

import json
import shutil
import time

from dev.objects import PREEMPTION_ROOM, annotations_of
from tests.compatibility import chart_values, refusals, stored, surface
from tests.compatibility.product import doc, fixture, saved, serving


def test_commands_keep_their_flags():
    assert not surface.missing(fixture("flags.json"), surface.flags())


def test_settings_keep_their_defaults_and_commands_their_json(tmp_path):
    assert not surface.missing(fixture("offline-commands.json"), surface.offline_commands(tmp_path))


async def test_routes_keep_their_json_and_metrics_their_labels(tmp_path):
    assert not surface.missing(fixture("routes.json"), await surface.routes(tmp_path))


async def test_a_standby_and_a_shadow_keep_their_routes(control_plane, api, tmp_path):
    offered = await surface.routes_in_a_cluster(control_plane, api, tmp_path)
    assert not surface.missing(fixture("routes-in-a-cluster.json"), offered)


def test_chart_values_keep_their_effects():
    assert not surface.missing(fixture("chart-effects.json"), chart_values.effects())


def test_an_upgrade_that_reuses_the_releases_values_renders(tmp_path):
    """`helm upgrade --reuse-values` takes the old chart's defaults, so every newer value is absent."""
    chart = shutil.copytree(chart_values.CHART, tmp_path / "chart")
    saved(chart / "values.yaml", fixture("chart-defaults.json"))
    assert not surface.missing(fixture("chart-effects.json"), chart_values.effects(chart))


async def test_each_reason_is_still_given_for_its_cause_and_explained(tmp_path):
    reasons = fixture("reasons.json")
    assert [each for each in reasons if f"`{each}`" not in doc("reasons.md")] == []
    dump = f"--cluster={saved(tmp_path / 'cluster.json', refusals.cluster())}"
    told = {}
    async with serving(tmp_path, "gpus", dump, settings=refusals.SETTINGS) as service:
        await refusals.until_lock_is_stuck(service)
        for reason, case in refusals.CASES.items():
            told[reason] = await refusals.refusal(service, *case)
    for reason, (settings, env, pods) in refusals.SET_UP_CASES.items():
        async with serving(tmp_path, reason, dump, settings=settings, env=env) as service:
            told[reason] = await refusals.refusal(service, pods, "plain")
    assert {each: told[each] for each in reasons if each not in told[each]} == {}


async def test_the_releases_bookings_and_preemption_room_are_read_whole(tmp_path):
    objects = fixture("cluster.json")
    (notes,) = [notes for notes in map(annotations_of, objects) if PREEMPTION_ROOM in notes]
    # The room ran out long ago. Only its end is moved, in the text as it was written.
    until = json.loads(notes[PREEMPTION_ROOM])["until"]
    notes[PREEMPTION_ROOM] = notes[PREEMPTION_ROOM].replace(str(until), f"{time.time() + 300:.3f}")
    async with serving(
        tmp_path, "upgraded", f"--cluster={saved(tmp_path / 'dump.json', objects)}"
    ) as service:
        assert await stored.bookings(service) == fixture("bookings.json")
        assert [each["refusal"] for each in (await service.nodes()).values()] == [None, None]


def test_the_releases_recording_gives_the_same_comparison(tmp_path):
    assert stored.recording_report(tmp_path) == fixture("recording-report.json")


def test_a_removed_or_retyped_key_counts_as_missing_and_an_added_one_does_not():
    promised = sorted(surface.keys("x", {"a": 1, "b": None, "c": [], "d": "text"}))
    assert not surface.missing(
        promised, surface.keys("x", {"a": 2, "b": {"e": 1}, "c": [1], "d": "", "f": 1})
    )
    renamed = surface.keys("x", {"a": "1", "bb": None, "c": [], "d": "text"})
    assert surface.missing(promised, renamed) == ["x .a: number", "x .b"]
