"""What a user can do to a cluster and see in it, in the words that tests use."""

import itertools
from collections.abc import Iterable

from dev import records, recount
from dev.api import Api
from dev.auditor import Auditor
from dev.fleet import is_stock
from dev.kubelet import Kubelet
from dev.objects import Json, name_of
from dev.polling import eventually
from dev.service import Service

_NUDGE_AGAIN_SECONDS = 5


class Cluster:
    """Pods are named without their namespace, so a test keeps the names distinct."""

    def __init__(self, api: Api, kubelet: Kubelet, auditor: Auditor, service: Service) -> None:
        self.api = api
        self.kubelet = kubelet
        self.auditor = auditor
        self.service = service
        self._nudges = itertools.count()

    async def add_nodes(self, *nodes: Json) -> None:
        """Returns once the service knows their cards."""
        self.auditor.know(*nodes)
        self.kubelet.know(*nodes)
        await self.api.create_all(nodes)
        with_cards = {name_of(node) for node in nodes if records.cards_of(node) or is_stock(node)}

        async def known() -> bool:
            return with_cards <= (await self.service.nodes()).keys()

        await eventually(known, "the service to know the nodes")

    async def register(self, node: Json) -> None:
        """Changes a node's cards, as its device plugin would."""
        self.auditor.know(node)
        await self.api.annotate("Node", name_of(node), node["metadata"]["annotations"])
        await self.api.patch("Node", name_of(node), {"status": node["status"]}, status=True)

    async def submit(self, *pods: Json) -> list[Json]:
        created = await self.api.create_all(pods)
        uids = {records.uid_of(pod) for pod in created}
        await eventually(lambda: uids <= self.kubelet.pods.by_uid.keys(), "the new pods to show on the watch")
        return created

    async def run(self, *pods: Json) -> list[Json]:
        """Submits the pods together, and returns them once they all run."""
        return await self.running(*await self.submit(*pods))

    async def run_already(self, *pods: Json) -> None:
        """Creates pods that are bound from the start, and waits until the service has counted them."""
        await self.run(*pods)
        await self.until_ledger_agrees()

    async def running(self, *pods: Json | str) -> list[Json]:
        def all_run() -> list[Json]:
            current = [self.pod(name) for name in _names(pods)]
            waiting = {name_of(p): why_waiting(p) for p in current if records.phase_of(p) != "Running"}
            assert not waiting, waiting
            return current

        return list(await eventually(all_run, "pods to run"))

    async def bound(self, pod: Json | str) -> str:
        """Waits for the pod to have a node, and returns that."""
        (name,) = _names([pod])
        return str(await eventually(lambda: records.node_of(self.pod(name)), f"{name} to be bound"))

    async def refused(self, pod: Json | str, cause: str) -> str:
        """Waits until kube-scheduler reports this cause on the pod, and returns the whole message."""
        (name,) = _names([pod])

        def reported() -> str:
            message = why_waiting(self.pod(name))
            assert cause in message, message
            return message

        return str(await eventually(reported, f"{name} to be refused with {cause}"))

    async def still_refused(self, pod: Json | str, cause: str) -> str:
        """Has kube-scheduler try the pod once more, which gives a wrong move its chance to show."""
        (name,) = _names([pod])
        await self.refused(name, "nodes are available")
        namespace = self.pod(name)["metadata"]["namespace"]
        await self.api.patch("Pod", name, {"status": {"conditions": None}}, namespace, status=True)
        await self._nudge(name, namespace)
        try:
            await eventually(lambda: why_waiting(self.pod(name)), timeout=_NUDGE_AGAIN_SECONDS)
        except AssertionError:
            # A try that was under way writes no message if it still saw the old one, and misses the nudge.
            await self._nudge(name, namespace)
        return await self.refused(name, cause)

    async def _nudge(self, name: str, namespace: str) -> None:
        nudge = {"example.com/nudge": str(next(self._nudges))}
        await self.api.annotate("Pod", name, nudge, namespace)
        await eventually(lambda: nudge.items() <= self.pod(name)["metadata"].get("annotations", {}).items())

    async def delete(self, *pods: Json | str) -> None:
        """Deletes gracefully; a bound pod goes once the stand-in kubelet lets it."""
        for name in _names(pods):
            await self.api.delete("Pod", name, self.pod(name)["metadata"]["namespace"])

    async def gone(self, *pods: Json | str) -> None:
        names = set(_names(pods))
        await eventually(lambda: not names & {name_of(pod) for pod in self.pods}, f"{names} to be gone")

    async def terminating(self, pod: Json | str) -> None:
        (name,) = _names([pod])
        await eventually(lambda: records.is_terminating(self.pod(name)), f"{name} to be terminating")

    @property
    def pods(self) -> list[Json]:
        return list(self.kubelet.pods.by_uid.values())

    def pod(self, name: str) -> Json:
        found = [pod for pod in self.pods if name_of(pod) == name]
        assert found, f"there is no pod {name}"
        return found[0]

    @property
    def placements(self) -> dict[str, str]:
        """The node of each bound pod."""
        return {name_of(pod): node for pod in self.pods if (node := records.node_of(pod))}

    @property
    def removed(self) -> set[str]:
        """The pods that anyone has deleted or evicted."""
        return set(self.auditor.removals)

    async def lock(self, node_name: str) -> str | None:
        return records.lock_of(await self.api.get("Node", node_name))

    async def event(self, pod: Json, reason: str) -> Json:
        async def recorded() -> list[Json]:
            selector = f"involvedObject.uid={records.uid_of(pod)},reason={reason}"
            return await self.api.items("Event", fieldSelector=selector)

        return dict((await eventually(recorded, f"a {reason} event on {name_of(pod)}"))[0])

    async def until_ledger_agrees(self) -> None:
        async def agrees() -> bool:
            ledger, nodes = await self.service.nodes(), await self.api.items("Node")
            differences = recount.ledger_differences(ledger, nodes, self.pods)
            assert not differences, differences
            return True

        await eventually(agrees, "the ledger to equal the cluster")

    async def until_at_rest(self) -> None:
        """No lock or hold is left, and the ledger equals the cluster."""

        async def nothing_left() -> bool:
            left = [*recount.locks_left(await self.api.items("Node")), *await self.service.holds()]
            assert not left, left
            return True

        await eventually(nothing_left, "locks and holds to end")
        await self.until_ledger_agrees()


def why_waiting(pod: Json) -> str:
    if node := records.node_of(pod):
        return f"{records.phase_of(pod)} on {node}"
    conditions = pod["status"].get("conditions", [])
    return " ".join(each.get("message", "") for each in conditions if each["type"] == "PodScheduled")


def _names(pods: Iterable[Json | str]) -> list[str]:
    return [pod if isinstance(pod, str) else name_of(pod) for pod in pods]
