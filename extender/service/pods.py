"""Keeps the ledger in step with the cluster's pods."""

import logging
import time
from collections import OrderedDict
from contextlib import suppress

import msgspec

from extender.cluster.api import PODS, ApiError
from extender.devices import hami
from extender.devices.hami.lock import HAMI_EXPIRY_SECONDS, Holder, awaits_allocate
from extender.devices.reading import resolve_request
from extender.ledger.claim import Claim, Kind, after_update, is_unlimited, recorded_claim
from extender.model import kube, names
from extender.model.errors import InputError
from extender.model.quantity import counting_number
from extender.service.groups.registry import Groups
from extender.service.labels import Labeller
from extender.service.pending import Pending
from extender.service.preemption.rooms import Rooms
from extender.service.state import State

log = logging.getLogger(__name__)

# Longer than any call or read that could still bring news of a pod that has ended.
_REMEMBER_ENDED_SECONDS = 600
_UNWATCHED_SECONDS = 600


class PodTracker:
    """The watch is ordered and is believed. Calls and live reads may only add what it has yet to show."""

    def __init__(self, state: State, groups: Groups, rooms: Rooms, labeller: Labeller) -> None:
        self._state = state
        self._groups = groups
        self._rooms = rooms
        self._labeller = labeller
        self._ended: OrderedDict[str, float] = OrderedDict()
        self._unlisted: set[str] = set()
        self._lists = 0
        # By node and UID: the bound pods that the device plugin has yet to serve.
        self._awaiting: dict[str, dict[str, Holder]] = {}

    def begin_list(self) -> None:
        self._lists += 1
        self._unlisted = {*self._state.ledger.claims, *self._state.pending.by_uid, *self._groups.uids()}

    def apply(self, raw: msgspec.Raw) -> str:
        pod, now = kube.decode(raw, kube.Pod), time.time()
        self._unlisted.discard(pod.uid)
        self._ended.pop(pod.uid, None)
        if pod.finished:
            self.end(pod.uid, now)
            self._groups.see_finished(pod)
        elif pod.spec.node_name:
            self._book(pod)
        elif not self.is_bound(pod.uid):
            self._see_unbound(pod, now)
        self._write_columns()
        return pod.metadata.resource_version

    def delete(self, raw: msgspec.Raw) -> str:
        pod = kube.decode(raw, kube.Pod)
        self.end(pod.uid, time.time())
        self._write_columns()
        return pod.metadata.resource_version

    def end_list(self) -> None:
        now = time.time()
        for uid in self._unlisted:
            self.end(uid, now)
        self._unlisted = set()

    def is_bound(self, uid: str) -> bool:
        claim = self._state.ledger.claims.get(uid)
        return claim is not None and claim.kind is Kind.BOUND

    def awaiting_on(self, node: str) -> list[Holder]:
        return list(self._awaiting.get(node, {}).values())

    def note_call(self, pod: kube.Pod, now: float) -> Pending:
        """The entry for a pod that a call brings. It is not kept if the pod is bound or has ended."""
        if pod.uid in self._ended or self.is_bound(pod.uid):
            return self._state.pending.read(pod, now)
        entry = self._state.pending.note(pod, now)
        entry.called = True
        self._groups.see_pending(entry)
        return entry

    def note_bound(self, pod: kube.Pod) -> None:
        """Books a pod that our own Binding or a live read shows as bound."""
        if not (pod.finished or pod.uid in self._ended or self.is_bound(pod.uid)):
            self._book(pod)

    async def read_node(self, node: str) -> list[kube.Pod]:
        """Books every pod that is on the node now, and returns them."""
        lists = self._lists
        pods = []
        async for page in self._state.cluster.list(PODS, f"spec.nodeName={node}"):
            try:
                pods += [kube.decode(item, kube.Pod) for item in page.items]
            except InputError as error:
                raise ApiError(None, f"a pod of node {node} cannot be read: {error}") from None
        if lists != self._lists:
            # A relist began meanwhile, and would not report the end of a pod that only this read saw.
            return await self.read_node(node)
        for pod in pods:
            self.note_bound(pod)
        return pods

    def end(self, uid: str, now: float) -> None:
        self._ended[uid] = now
        self._ended.move_to_end(uid)
        self._forget(uid)

    def tidy(self, now: float) -> None:
        while self._ended and now - next(iter(self._ended.values())) > _REMEMBER_ENDED_SECONDS:
            self._ended.popitem(last=False)
        for entry in list(self._state.pending.by_uid.values()):
            if not entry.watched and now - entry.last_heard > _UNWATCHED_SECONDS:
                self._forget(entry.uid)

    def _write_columns(self) -> None:
        """Left to the next call, a quiet hour's changes would all be paid for while kube-scheduler waits."""
        if self._state.loaded:
            _ = self._state.ledger.columns

    def _forget(self, uid: str) -> None:
        claim = self._state.ledger.drop(uid)
        self._state.pending.remove(uid)
        self._groups.forget(uid)
        self._labeller.forget(uid)
        if claim is not None and claim.grants:
            self._set_awaiting(claim, awaits=False)
            line = self._state.lines.by_node.get(claim.node)
            if line is not None:
                line.notify()
                if line.held and line.held.lock.holder == Holder(claim.pod.namespace, claim.pod.name):
                    line.held.examine_at = line.held.seen

    def _book(self, pod: kube.Pod) -> None:
        state = self._state
        held = state.ledger.claims.get(pod.uid)
        source = state.ledger.node(pod.spec.node_name).source
        claim = recorded_claim(pod, pod.spec.node_name, Kind.BOUND, state.settings.card_policy, source=source)
        if held is not None and held.kind is Kind.BOUND:
            claim = after_update(held, claim)
        else:
            if held is not None and (held.node, held.grants) == (claim.node, claim.grants):
                claim = msgspec.structs.replace(claim, turn=held.turn)
            self._introduce(pod, claim, state.pending.remove(pod.uid))
        state.ledger.put(claim)
        if claim.grants:
            self._set_awaiting(claim, awaits=awaits_allocate(pod))
        self._labeller.see(pod, claim, bound_by_us=claim.turn is not None)
        self._groups.see_bound(pod, claim)

    def _introduce(self, pod: kube.Pod, claim: Claim, entry: Pending | None) -> None:
        """What is done once for each bound pod."""
        self.report(claim)
        settings = self._state.settings
        learns = settings.node_policy == "pack" and (claim.grants or settings.serves(pod.spec.scheduler_name))
        if learns and not (entry and entry.observed):
            with suppress(InputError):
                self._state.placer.observe(resolve_request(pod, settings))

    def report(self, claim: Claim) -> None:
        """Warns of a bound pod that counts for more than it seems to."""
        facts = self._state.ledger.node(claim.node).facts
        if is_unlimited(claim):
            reason, message = (
                "UnlimitedMemory",
                "recorded with 0 MiB, so it has no limit and counts as its whole card",
            )
        elif claim.unreadable is not None and facts is not None and facts.cards_refusal is None:
            reason, message = (
                "BookingUnreadable",
                f"its node takes no GPU pods while it runs: {claim.unreadable}",
            )
        else:
            return
        log.warning(message, extra={"pod": str(claim.pod), "node": claim.node, "reason": reason})
        self._state.events.warning(claim.pod, reason, message)

    def _set_awaiting(self, claim: Claim, *, awaits: bool) -> None:
        if awaits:
            self._awaiting.setdefault(claim.node, {})[claim.pod.uid] = Holder(
                claim.pod.namespace, claim.pod.name
            )
        elif claim.node in self._awaiting:
            self._awaiting[claim.node].pop(claim.pod.uid, None)
            if not self._awaiting[claim.node]:
                del self._awaiting[claim.node]

    def _see_unbound(self, pod: kube.Pod, now: float) -> None:
        state = self._state
        if pod.metadata.deletion_timestamp is not None:
            self.end(pod.uid, now)
            return
        served = state.settings.serves(pod.spec.scheduler_name)
        if served or pod.uid in state.pending.by_uid or names.ROOM in pod.metadata.annotations:
            entry = state.pending.note(pod, now)
            entry.watched = True
            self._groups.see_pending(entry)
            self._rooms.see(entry, pod, now)
        else:
            self._groups.see_foreign(pod)
        if not served and pod.spec.scheduler_name in state.settings.hami_scheduler_names:
            self._hold_for_hami(pod, now)

    def _hold_for_hami(self, pod: kube.Pod, now: float) -> None:
        """HAMi books at filter and never checks again, so its recent choices must be kept clear."""
        ledger, annotations = self._state.ledger, pod.metadata.annotations
        node, made = (
            annotations.get(hami.ASSIGNED_NODE),
            counting_number(annotations.get(hami.ASSIGNED_TIME, "")),
        )
        held = ledger.claims.get(pod.uid)
        if held is not None and held.kind is not Kind.HAMI:
            return
        if node and made is not None and abs(now - made) < HAMI_EXPIRY_SECONDS:
            expires = made + HAMI_EXPIRY_SECONDS
            ledger.put(recorded_claim(pod, node, Kind.HAMI, self._state.settings.card_policy, expires))
        else:
            ledger.drop(pod.uid)
