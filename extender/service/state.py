"""What the service's flows share. One event loop owns all of it."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any

from extender.cluster.api import PODS, ApiError, Cluster
from extender.ledger.ledger import Ledger
from extender.model import kube
from extender.model.errors import InputError
from extender.model.pod import PodFacts
from extender.model.settings import GpuMode, Settings
from extender.placement.placer import Placer
from extender.service.events import Events
from extender.service.follower import Follower
from extender.service.lines import Lines
from extender.service.meters import Meters
from extender.service.pending import PendingPods


class State:
    def __init__(self, settings: Settings, gpu_mode: GpuMode, cluster: Cluster, *, shadow: bool) -> None:
        self.settings = settings
        self.gpu_mode = gpu_mode
        self.cluster = cluster
        self.shadow = shadow
        self.ledger = Ledger(len(settings.topology_levels))
        self.placer = Placer(self.ledger)
        self.pending = PendingPods(settings, gpu_mode)
        self.lines = Lines()
        self.events = Events(cluster, settings.scheduler_name)
        self.meters = Meters(settings.scheduler_name)
        self.followers: list[Follower] = []
        self.loaded = False
        # A standby or a shadow follows the cluster, and starts no write of its own accord.
        self.active = False
        self.tasks: set[asyncio.Task[None]] = set()

    def why_not_ready(self) -> str | None:
        if not self.loaded:
            return "cardledger is not ready: it is still loading the cluster"
        for follower in self.followers:
            if not follower.fresh:
                return f"cardledger is not ready: its view of {follower.resource.plural} is stale"
        return None

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs a short piece of work in the background. The loop logs it if it fails."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def read_pod(self, namespace: str, name: str) -> kube.Pod | None:
        """A live read. None if there is no such pod."""
        try:
            return kube.decode(await self.cluster.get(PODS, namespace, name), kube.Pod)
        except InputError as error:
            raise ApiError(None, f"pod {namespace}/{name} cannot be read: {error}") from None
        except ApiError as error:
            if error.is_missing:
                return None
            raise

    async def patch_pod(self, pod: PodFacts, metadata: Mapping[str, object]) -> bytes:
        """The UID keeps the patch off a later pod of the same name."""
        return await self.cluster.patch(
            PODS, pod.namespace, pod.name, {"metadata": {"uid": pod.uid, **metadata}}
        )
