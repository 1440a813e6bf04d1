"""The image and the chart, as pods on a real node."""

import asyncio
import json

import aiohttp
import pytest
from playwright.async_api import expect

from dev import records
from dev.accounts import account_token
from dev.chart.release import DEFAULT_SCHEDULER, dry_run, until_routed, users_gpu_pod, users_pod
from dev.node.parts import CARDS
from dev.objects import container, in_group, manifest, name_of
from dev.pods.images import LAST_RELEASE, check_out
from dev.polling import eventually
from tests.cluster.site import NAMESPACE, PATIENCE, documented, printing

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_share_and_a_group_run_and_an_uninstall_leaves_nothing(site):
    api = site.api
    await site.install()
    await site.run(documented("helm test"))

    await api.create(printing(users_pod("share", container(gpumem=3000, cores=30))))
    members = [users_pod(f"worker-{rank}", container(gpus=2)) for rank in range(3)]
    await api.create_all(map(printing, in_group(members, "train")))
    share, *workers = await site.gpu_pods_run_as_booked(4)
    assert [(each.memory, each.cores) for each in records.shares_of(share)["main"]] == [(3000, 30)]
    assert len({each.uuid for pod in workers for each in records.shares_of(pod)["main"]}) == 6
    await site.ledger_agrees()

    await api.ensure(manifest("v1", "Namespace", "other"))
    token = await account_token(api, "tenant", "view", "other")
    tenant = site.plane.write_kubeconfig("tenant", token=token, namespace="other")
    top = await site.run(f"KUBECONFIG={tenant} kubectl cardledger top")
    assert "another team's pod" in top and "default/" not in top
    for replica in await site.replicas():
        async with aiohttp.request("GET", f"http://{replica['status']['podIP']}:9395/metrics") as response:
            assert response.ok and "worker-" not in await response.text()

    await site.run(f"kubectl delete mutatingwebhookconfiguration cardledger.{NAMESPACE}")
    await until_routed(api, DEFAULT_SCHEDULER)
    with pytest.raises(AssertionError, match="cardledger-test failed"):
        await site.run(documented("helm test"))
    await site.run(f"kubectl -n {NAMESPACE} delete pod cardledger-test")
    await site.run(documented("helm upgrade"))
    await until_routed(api, "cardledger")

    await site.run(f"helm uninstall cardledger -n {NAMESPACE}")
    await until_routed(api, DEFAULT_SCHEDULER)
    await site.remove_namespace("other")
    everything = "$(kubectl api-resources --verbs=list -o name | grep -v events | paste -sd,)"

    async def only_leases_and_usage_are_left():
        names = (await site.run(f"kubectl get {everything} --all-namespaces -o name")).split()
        left = {each for each in names if "cardledger" in each} - {f"namespace/{NAMESPACE}"}
        leases = {f"lease.coordination.k8s.io/cardledger{end}" for end in ("", ".standby")}
        assert left == {*leases, "configmap/cardledger.usage"}
        return True

    await eventually(only_leases_and_usage_are_left, timeout=120)
    await site.gpu_pods_run_as_booked(4)


async def test_the_leaders_pod_is_deleted_during_a_burst(site):
    await site.install()
    roles = []

    async def keep_asking():
        while True:
            path = "/apis/cardledger.cardledger.io/v1/reports/api/v1/summary"
            await site.run("cardledger settings")
            roles.append(json.loads(await site.run(f"kubectl get --raw {path} || echo {{}}")).get("role"))

    await eventually(lambda: site.run("cardledger settings"))
    async with site.dashboards() as pages, site.burst():
        asking = asyncio.create_task(keep_asking())
        await site.run(f"kubectl -n {NAMESPACE} delete pod {await site.leader()}")
        await site.until_rolled_out()
        assert not asking.done(), asking.exception()
        asking.cancel()
        for page in pages:
            await expect(page.locator("#waiting")).to_contain_text(
                "No pod is waiting", timeout=1000 * PATIENCE
            )
            await expect(page.locator(".cell")).to_have_class(["cell full"] * CARDS)
            await expect(page.locator("#identity")).to_contain_text("leader")
            await expect(page.locator("#problem")).to_be_hidden()
    assert "leader" in roles and "standby" not in roles
    await site.ledger_agrees()

    await site.run(f"kubectl -n {NAMESPACE} scale deployment cardledger --replicas=0")
    await site.api.create(manifest("v1", "Namespace", "passing"))
    await site.run(f"kubectl -n {NAMESPACE} wait pod --all --for=delete --timeout=120s")
    await site.remove_namespace("passing")
    await dry_run(site.api, users_pod("cpu", container(cpu=1)))


async def test_an_upgrade_from_the_last_release_and_a_rollback_during_bursts(site):
    async def versions():
        pods = map(name_of, await site.replicas())
        asked = (f"kubectl -n {NAMESPACE} exec {each} -c extender -- cardledger --version" for each in pods)
        return set((await site.run("\n".join(asked))).splitlines())

    check_out(LAST_RELEASE, site.folder / "released", "charts")
    await site.install(site.folder / "released")
    await until_routed(site.api, "cardledger")
    released = await versions()

    async with site.burst(stops_0_2=True):
        await site.run(documented("helm upgrade"))
        await site.until_rolled_out()
    assert await versions() == {(await site.run("cardledger --version")).strip()} != released
    await site.ledger_agrees()

    await site.run("kubectl delete pods --all")
    async with site.burst():
        await site.run(documented("helm rollback"))
        await site.until_rolled_out()
    assert await versions() == released
    assert await site.api.find("APIService", "v1.cardledger.cardledger.io") is None


async def test_deleting_its_namespace_with_no_uninstall_blocks_no_namespace(site):
    await site.install()
    await eventually(lambda: site.api.find("APIService", "v1.cardledger.cardledger.io"))
    await site.api.create(printing(users_gpu_pod("share")))
    await site.remove_namespace(NAMESPACE)
    # Helm's own records went with the namespace.
    await site.run(
        f"helm template cardledger charts/cardledger -n {NAMESPACE} | kubectl delete --ignore-not-found -f -"
    )
