"""The joins for one reading of a cluster, where no engine follows its objects."""

from collections.abc import Sequence

from msgspec.structs import replace

from extender.devices.dra.inventory import Inventory, references
from extender.devices.dra.objects import KINDS, ResourceSlice
from extender.model.kube import Named, Node, Pod
from extender.model.settings import Settings


def joined(objects: Sequence[Named], settings: Settings, minor_version: int | None = None) -> list[Named]:
    """The other objects, in their order. A claim that no bound pod uses is left out."""
    inventory = Inventory(settings)
    inventory.see_version(minor_version)
    for each in objects:
        if type(each) in KINDS:
            inventory.see(type(each), each.metadata.namespace, each.metadata.name, each)
    inventory.follow(any(isinstance(each, ResourceSlice) for each in objects))
    for pod in (
        each for each in objects if isinstance(each, Pod) and each.spec.node_name and not each.finished
    ):
        for key, _ in references(pod):
            if key in inventory.claims and inventory.claims[key].cards:
                inventory.payers[key] = inventory.payers.get(key, (pod.uid,))[0], key in inventory.payers

    def join(each: Named) -> Named:
        if isinstance(each, Node):
            return replace(each, published=inventory.published(each.metadata.name))
        return inventory.joined(each) if isinstance(each, Pod) else each

    return [join(each) for each in objects if type(each) not in KINDS]
