"""From the last release to this checkout and back, with each one's own chart and code."""

import io
import subprocess
import sys
import tarfile

import pytest

from dev import records
from dev.auditor import Auditor
from dev.binaries import REPOSITORY
from dev.chart.release import running, until_routed, users_gpu_pod
from dev.objects import RECORD, SCHEDULER_NAME, annotations_of, manifest, name_of, node
from dev.polling import eventually
from dev.service import CARDLEDGER

RELEASE = "36f7658"
RUN_FROM = """
import sys
sys.path.insert(0, {!r})
from extender.cli import main
assert main.__file__.startswith(sys.path[0]), "this is not the release's code"
main.main()
"""


@pytest.fixture
def released(tmp_path):
    """The release's files. It runs on this checkout's libraries, which include its own."""
    try:
        command = ["git", "archive", RELEASE, "extender", "charts"]
        archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"this checkout lacks the git history that has the last release ({RELEASE})")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(tmp_path / "released")
    return tmp_path / "released"


async def test_running_waiting_and_preempting_pods_outlast_an_upgrade_and_a_rollback(
    api, kubelet, release, released
):
    nodes = [node(name, 16000, labels={"pool": name}) for name in ("steady", "up", "back")]
    (auditor := Auditor(kubelet)).know(*nodes)
    await api.create_all(nodes)
    await api.ensure(manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000))

    async def submit(name, memory, pool, **fields):
        return await api.create(users_gpu_pod(name, memory, nodeSelector={"pool": pool}, **fields))

    async def start(command):
        release.command = command
        replica = await release.run()
        await until_routed(api, SCHEDULER_NAME)
        return replica

    async def begin_preemption(pool):
        kubelet.keep_terminating(f"victim-{pool}")
        await running(api, await submit(f"victim-{pool}", 16000, pool))
        urgent = await submit(f"urgent-{pool}", 12000, pool, priorityClassName="high")
        await eventually(lambda: auditor.removals[f"victim-{pool}"], "the eviction", timeout=90)
        recorded = annotations_of(await api.get("Pod", name_of(urgent), "default"))
        assert recorded.keys() & {RECORD, "cardledger.io/preemption-room"}
        # It would take the card if the reservation were lost.
        await submit(f"rival-{pool}", 12000, pool)
        return urgent

    async def finish_preemption(replica, pool, urgent):
        async def holds():
            return [(each["pod"], each["kind"]) for each in (await replica.get("/api/v1/holds"))["holds"]]

        assert await eventually(holds) == [(name_of(urgent), "room")]
        kubelet.let_go(f"victim-{pool}")
        await running(api, urgent)

    async def pass_the_card_on(replica, holder, waiting):
        (only,) = (await replica.get("/api/v1/nodes/steady"))["cards"]
        assert [(each["pod"], each["memory"]) for each in only["bookings"]] == [(name_of(holder), 10000)]
        await api.delete("Pod", name_of(holder), "default")
        await running(api, waiting)

    old = (sys.executable, "-c", RUN_FROM.format(str(released)))
    await release.install(chart=released / "charts/cardledger")
    replica = await start(old)
    first = await running(api, await submit("first", 10000, "steady"))
    second, urgent = await submit("second", 10000, "steady"), await begin_preemption("up")

    await release.stop()
    await release.install(None, "--reset-then-reuse-values")
    replica = await start(CARDLEDGER)
    await finish_preemption(replica, "up", urgent)
    await pass_the_card_on(replica, first, second)
    third, urgent = await submit("third", 10000, "steady"), await begin_preemption("back")

    await release.stop()
    await release.roll_back()
    replica = await start(old)
    await finish_preemption(replica, "back", urgent)
    await pass_the_card_on(replica, second, third)

    assert auditor.removals == dict.fromkeys(("victim-up", "victim-back", "first", "second"), 1)
    waiting = {name_of(pod) for pod in kubelet.pods.by_uid.values() if not records.node_of(pod)}
    assert waiting == {"rival-up", "rival-back"}
    assert not auditor.complaints
