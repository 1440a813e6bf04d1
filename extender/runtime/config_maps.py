"""The ConfigMaps that hold records. No chart owns them, so they outlast `helm uninstall`."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from extender.cluster.api import CONFIG_MAPS, ApiError, Cluster
from extender.model import kube
from extender.model.errors import InputError
from extender.model.packed import unpacked

T = TypeVar("T")
# Just under what the API server allows one.
MOST_BYTES = 1_000_000


class Content(kube.Named, frozen=True):
    binary_data: dict[str, bytes] = msgspec.field(default_factory=dict)


@dataclass(frozen=True)
class ConfigMap:
    _cluster: Cluster
    _namespace: str
    _name: str

    async def read(self) -> Content | None:
        try:
            return kube.decode(await self._cluster.get(CONFIG_MAPS, self._namespace, self._name), Content)
        except ApiError as error:
            if error.is_missing:
                return None
            raise

    def record(self, seen: Content | None, key: str, kind: type[T]) -> T | None:
        """Raises `InputError` for one that cannot be read, which must then not be overwritten."""
        try:
            return unpacked(seen.binary_data[key], kind) if seen and key in seen.binary_data else None
        except InputError as error:
            raise InputError(
                f"{key} of ConfigMap {self._name} in {self._namespace} is garbled, or too new: {error}"
            ) from None

    async def write(self, seen: Content | None, changes: Mapping[str, bytes | None]) -> None:
        """A conflict if it has changed since it was `seen`. None removes a key."""
        if seen is None:
            await self._cluster.ensure(CONFIG_MAPS, self._namespace, self._name)
            if (seen := await self.read()) is None or seen.binary_data:
                raise ApiError(409, f"ConfigMap {self._name} has another writer")
        data = {key: None if each is None else b64encode(each).decode() for key, each in changes.items()}
        patch = {"metadata": {"resourceVersion": seen.metadata.resource_version}, "binaryData": data}
        await self._cluster.patch(CONFIG_MAPS, self._namespace, self._name, patch)
