"""An operator's terminal on the real cluster, and what the tests check there."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from dev import records, recount
from dev.api import ApiError
from dev.binaries import REPOSITORY
from dev.browser import launch
from dev.chart.release import dry_run, users_gpu_pod
from dev.device_plugin import environment
from dev.node.parts import CARD_MEMORY, CARDS
from dev.objects import manifest, name_of, with_metadata
from dev.pods.images import BASE, IMAGE
from dev.polling import eventually
from dev.processes import LOOPBACK, Process, free_port
from dev.sandbox import shell_settings
from dev.service import CARDLEDGER
from tests.explain.browsing import PHONE
from tests.manual.pages import steps

NAMESPACE = "cardledger"
RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
# A burst fills every card exactly, so a lost booking over-books one, and a leaked hold leaves a pod waiting.
BURST = 32
PATIENCE = 300


def documented(start):
    """The one command of docs/install.md that starts so."""
    lines = (line for step in steps("install.md") for line in step.script.splitlines())
    (found,) = {line for line in lines if line.startswith(start)}
    return found


def printing(pod):
    """Its containers print their environment, and stay."""
    for each in pod["spec"]["containers"]:
        each |= {"image": BASE, "command": ["sh", "-c", "env; exec sleep infinity"]}
    pod["spec"]["terminationGracePeriodSeconds"] = 1
    return pod


class Site:
    def __init__(self, cluster, folder):
        self.plane, self.api, self.folder = cluster.plane, cluster.api, folder
        self._settings = shell_settings(self.plane, folder)

    async def prepare(self):
        await self.api.create(with_metadata(manifest("v1", "Namespace", NAMESPACE), labels=RESTRICTED))

    async def clear(self):
        for pod in await self.replicas():
            print(
                await self.run(f"kubectl -n {NAMESPACE} logs {name_of(pod)} --all-containers --tail=30 || :")
            )
        await self.run(f"helm uninstall cardledger -n {NAMESPACE} --ignore-not-found")
        await self.run("kubectl delete jobs,pods --all")
        await self.remove_namespace(NAMESPACE)

    async def run(self, script, cwd=REPOSITORY):
        command = ["bash", "-euo", "pipefail", "-c", self._settings + script]
        env = {"HOME": str(self.folder), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "IMAGE": IMAGE}
        options = {"cwd": cwd, "env": env, "text": True, "capture_output": True, "timeout": PATIENCE}
        done = await asyncio.to_thread(subprocess.run, command, stdin=subprocess.DEVNULL, **options)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        assert "PodSecurity" not in done.stderr
        return done.stdout

    async def install(self, checkout=REPOSITORY):
        await self.run(documented("helm install cardledger"), checkout)
        await self.until_rolled_out()

    async def until_rolled_out(self):
        async def only_two_are_left():
            return len(await self.replicas()) == 2

        await self.run(documented("kubectl --namespace cardledger rollout status"))
        await eventually(only_two_are_left, timeout=PATIENCE)

    async def replicas(self):
        return await self.api.items("Pod", NAMESPACE, labelSelector="app.kubernetes.io/name=cardledger")

    async def leader(self):
        return (await self.api.get("Lease", "cardledger", NAMESPACE))["spec"]["holderIdentity"].partition(
            "_"
        )[0]

    async def remove_namespace(self, name):
        async def is_gone():
            return await self.api.find("Namespace", name) is None

        await self.api.delete("Namespace", name)
        await eventually(is_gone, f"the namespace {name} to go", timeout=120)

    async def gpu_pods_run_as_booked(self, count):
        """Each container has printed the cards and limits of its pod's record, and no card is over-booked."""

        async def all_run():
            pods = await self.api.items("Pod", "default")
            phases = [records.phase_of(each) for each in pods]
            assert phases == ["Running"] * count, phases
            return pods

        pods, nodes = await eventually(all_run, timeout=PATIENCE), await self.api.items("Node")
        printed = await self.run("".join(f"kubectl logs {name_of(each)}; echo ---\n" for each in pods))
        for pod, text in zip(pods, printed.split("---\n"), strict=False):
            got = dict(line.partition("=")[::2] for line in text.splitlines())
            assert environment(records.shares_of(pod)["main"]).items() <= got.items(), name_of(pod)
        assert not recount.over_bookings(nodes, pods)
        return pods

    async def ledger_agrees(self):
        async def check():
            told = {
                each["name"]: each for each in json.loads(await self.run("cardledger top --json"))["nodes"]
            }
            nodes, pods = await self.api.items("Node"), await self.api.items("Pod")
            assert not recount.ledger_differences(told, nodes, pods) + recount.locks_left(nodes)
            return True

        await eventually(check)

    @asynccontextmanager
    async def dashboards(self):
        """`cardledger dashboard`, open on a desktop and on a phone."""
        port, env = free_port(), {"KUBECONFIG": str(self.plane.kubeconfig)}
        relay = Process([*CARDLEDGER, "dashboard", f"--port={port}"], self.folder / "dashboard.log", env=env)
        relay.start()
        try:
            await eventually(lambda: "until Ctrl-C" in relay.log.read_text())
            async with async_playwright() as playwright, await launch(playwright) as browser:
                pages = [await browser.new_page(), await browser.new_page(viewport=PHONE)]
                for page in pages:
                    await page.goto(f"http://{LOOPBACK}:{port}/")
                yield pages
        finally:
            relay.kill()

    @asynccontextmanager
    async def burst(self, *, stops_0_2=False):
        """GPU pods are bound and admitted throughout the body. None may be refused, and all must run.

        A replica of 0.2.0 closes its webhook as soon as it is deleted, which can cut off a call.
        """
        refused, tried = [], 0

        async def keep_asking():
            nonlocal tried
            while True:
                tried += 1
                try:
                    assert (await dry_run(self.api, users_gpu_pod("try")))["spec"][
                        "schedulerName"
                    ] == "cardledger"
                except (ApiError, AssertionError) as error:
                    refused.append(error)
                await asyncio.sleep(0.1)

        async def waiting():
            return sum(not records.node_of(each) for each in await self.api.items("Pod", "default"))

        async def has_begun():
            return await waiting() <= BURST - 2

        size = CARDS * CARD_MEMORY // BURST
        await self.api.create_all(printing(users_gpu_pod(f"burst-{number}", size)) for number in range(BURST))
        await eventually(has_begun, timeout=PATIENCE)
        asking, first = asyncio.create_task(keep_asking()), await self.leader()
        try:
            yield
        finally:
            asking.cancel()
        print(f"{tried} admissions were tried, and {await waiting()} of {BURST} pods still waited at the end")
        cut_off = [each for each in refused if stops_0_2 and "failed to call webhook" in str(each)]
        assert refused == cut_off[:2], refused
        assert await self.leader() != first
        await self.gpu_pods_run_as_booked(BURST)
