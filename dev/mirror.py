"""A local copy of every object of one kind, kept current by list and watch."""

import asyncio
from collections.abc import Callable

from dev.api import UNREACHABLE, Api, ApiError, collection_path
from dev.objects import Json

# Called with the object before and after a change; None where it did not, or does not, exist.
Listener = Callable[[Json | None, Json | None], None]


class Mirror:
    def __init__(self, api: Api, kind: str) -> None:
        self.by_uid: dict[str, Json] = {}
        self.listeners: list[Listener] = []
        self._api = api
        self._kind = kind
        self._version = ""

    async def load(self) -> None:
        listing = await self._api.request("GET", collection_path(self._kind, None))
        self._version = listing["metadata"]["resourceVersion"]
        before, self.by_uid = self.by_uid, {obj["metadata"]["uid"]: obj for obj in listing["items"]}
        for uid in before.keys() - self.by_uid.keys():
            self._notify(before[uid], None)
        for uid, obj in self.by_uid.items():
            self._notify(before.get(uid), obj)

    async def follow(self) -> None:
        """Runs until cancelled, and outlasts a restart of the API server."""
        while True:
            try:
                if not self._version:
                    await self.load()
                async for event, obj in self._api.watch(self._kind, self._version):
                    self._apply(event, obj)
            except (ApiError, *UNREACHABLE):
                self._version = ""
                await asyncio.sleep(0.2)

    def _apply(self, event: str, obj: Json) -> None:
        uid, self._version = obj["metadata"]["uid"], obj["metadata"]["resourceVersion"]
        before = self.by_uid.pop(uid, None)
        if event != "DELETED":
            self.by_uid[uid] = obj
        self._notify(before, self.by_uid.get(uid))

    def _notify(self, before: Json | None, after: Json | None) -> None:
        for listener in self.listeners:
            listener(before, after)
