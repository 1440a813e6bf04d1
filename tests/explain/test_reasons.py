"""A running service gives each reason for its cause."""

from tests.compatibility.product import saved, serving
from tests.explain import refusals


async def test_each_reason_is_given_for_its_cause(tmp_path):
    dump = f"--cluster={saved(tmp_path / 'cluster.json', refusals.cluster())}"
    told = {}
    async with serving(tmp_path, "gpus", dump, settings=refusals.SETTINGS) as service:
        await refusals.until_lock_is_stuck(service)
        for reason, case in refusals.CASES.items():
            told[reason] = await refusals.refusal(service, *case)
    for reason, (settings, env, pods) in refusals.SET_UP_CASES.items():
        async with serving(tmp_path, reason, dump, settings=settings, env=env) as service:
            told[reason] = await refusals.refusal(service, pods, "plain")
    assert {reason: text for reason, text in told.items() if reason not in text} == {}
