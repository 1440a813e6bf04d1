"""The annotation in which HAMi's plugin, from 2.10, is told which MIG instances to make for a pod."""

import sys
from contextlib import suppress
from itertools import groupby
from typing import Annotated

import msgspec
from msgspec.structs import replace

from extender.devices import hami
from extender.model.errors import InputError
from extender.model.grants import Grants
from extender.model.kube import Pod, decode
from extender.model.mig import MAX_SLICES, CreatedInstance, Instance

_Index = Annotated[int, msgspec.Meta(ge=0)]
_Text = Annotated[str, msgspec.Meta(min_length=1)]


class Placement(msgspec.Struct, frozen=True, kw_only=True):
    start: Annotated[int, msgspec.Meta(ge=0, lt=MAX_SLICES)]
    size: Annotated[int, msgspec.Meta(ge=1, le=MAX_SLICES)]


class _Entry(msgspec.Struct, rename="camel", omit_defaults=True, kw_only=True):
    container_index: _Index
    device_index: _Index
    card: _Text = msgspec.field(name="gpuUUID")
    profile: _Text
    placement: Placement
    # The plugin adds these three.
    uuid: str = msgspec.field(default="", name="migUUID")
    gpu_instance_id: int | None = msgspec.field(default=None, name="gpuInstanceID")
    compute_instance_id: int | None = msgspec.field(default=None, name="computeInstanceID")

    @property
    def instance(self) -> Instance:
        return Instance(self.placement.start, self.placement.size, sys.intern(self.profile))


def format_instances(grants: Grants) -> str | None:
    """None for cards that are not in MIG mode."""
    entries = [
        _Entry(
            container_index=grant.position,
            device_index=index,
            card=use.uuid,
            profile=instance.profile,
            placement=Placement(start=instance.start, size=instance.size),
        )
        for grant in grants
        for index, use in enumerate(grant.cards)
        for instance in use.instances
    ]
    return msgspec.json.encode(entries).decode() if entries else None


def parse_entries(text: str) -> list[_Entry]:
    """In the order of the pod's containers. It refuses all that the plugin does."""
    try:
        entries = (decode(text, list[_Entry] | None) or []) if text else []  # type: ignore[arg-type]
        by_place = {(each.container_index, each.device_index): each for each in entries}
        if len(by_place) < len(entries):
            raise InputError("it lists a container's device twice")
        for each in entries:
            if len({not each.uuid, each.gpu_instance_id is None, each.compute_instance_id is None}) > 1:
                raise InputError("it has only a part of an instance's identity")
    except InputError as error:
        raise InputError(f"{hami.MIG_ALLOCATIONS} cannot be read: {error}") from None
    return [by_place[place] for place in sorted(by_place)]


def with_instances(grants: Grants, text: str) -> Grants:
    """Matches by order and not by index, since HAMi 2.10.0 leaves CPU containers out of the count."""
    listed = [list(each) for _, each in groupby(parse_entries(text), lambda entry: entry.container_index)]
    if not listed:
        return grants
    if [[entry.card for entry in each] for each in listed] != [[u.uuid for u in g.cards] for g in grants]:
        raise InputError(f"{hami.MIG_ALLOCATIONS} and {hami.ALLOCATED} name different cards")
    return tuple(
        replace(
            grant,
            cards=tuple(
                replace(use, instances=(entry.instance,))
                for use, entry in zip(grant.cards, entries, strict=True)
            ),
        )
        for grant, entries in zip(grants, listed, strict=True)
    )


def created_instances(pod: Pod) -> tuple[CreatedInstance, ...]:
    entries = []
    if hami.MIG_ALLOCATIONS in pod.metadata.annotations:
        with suppress(InputError):
            entries = parse_entries(pod.metadata.annotations[hami.MIG_ALLOCATIONS])
    created = (
        CreatedInstance(each.card, each.instance, each.uuid, each.gpu_instance_id, each.compute_instance_id)
        for each in entries
        if each.gpu_instance_id is not None and each.compute_instance_id is not None
    )
    return tuple(dict.fromkeys(created))
