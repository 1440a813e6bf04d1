"""Tells a quota's author of a key that caps nothing, for as long as the key is there."""

from dataclasses import dataclass, field

from extender.engine.decisions import warning
from extender.engine.events import ObjectSeen
from extender.engine.view import EngineView
from extender.model import kube
from extender.model.quota import stray_keys
from extender.runtime.events import Events

_IGNORED = warning("QuotaKeyIgnored")


@dataclass
class QuotaKeys:
    _engine: EngineView
    _events: Events
    _stray: dict[tuple[str, str], tuple[kube.Metadata, str]] = field(default_factory=dict)

    def see(self, event: ObjectSeen) -> None:
        quota, key = event.seen, (event.namespace, event.name)
        self._stray.pop(key, None)
        if isinstance(quota, kube.ResourceQuota) and (
            found := stray_keys(quota, self._engine.settings.resource_names)
        ):
            self._stray[key] = quota.metadata, " ".join(found)

    async def tell(self) -> None:
        """`Events` lets a repeat through ever more seldom."""
        for metadata, message in self._stray.values() if self._engine.role.active else ():
            self._events.send(metadata, _IGNORED, message, "ResourceQuota")
