"""Which pods use each DRA claim. A claim is charged once, and is counted even while no pod runs on it."""

from collections.abc import Iterable

from extender.devices.dra.allocator import grants_of
from extender.devices.dra.inventory import Inventory, Key, references
from extender.devices.dra.objects import NEEDED, ResourceClaim
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.holds import Holds
from extender.ledger.ledger import Ledger
from extender.model.grants import peak_use
from extender.model.kube import Pod
from extender.model.pod import PodFacts
from extender.workloads.catalog import Outage, Trouble

# A claim is allocated just before its pod is bound, and freed a while after its last pod has ended. Counting
# it then would call off the evictions that were to free it.
_BINDING_SECONDS, _FREEING_SECONDS = 5, 60


class ClaimUsers:
    """A fork only reads the inventory, and its pods get the devices that were predicted."""

    def __init__(self, inventory: Inventory, ledger: Ledger, holds: Holds, *, is_fork: bool) -> None:
        self.inventory, self._ledger, self._holds, self._is_fork = inventory, ledger, holds, is_fork
        # By UID, the pods that must be seen again, as what is joined to them may have changed.
        self.stale: dict[str, Pod] = {}
        self._pods: dict[str, tuple[Pod, set[Key]]] = {}
        self._users: dict[Key, dict[str, None]] = {}
        # The allocated claims that no bound pod uses, and from when each is counted by itself.
        self._unused: dict[Key, float] = {}
        self._listed: set[str] = set()

    def uids(self) -> Iterable[str]:
        return self._pods

    def see_kind(self, kind: str, trouble: Trouble | None, now: float) -> bool:
        """Returns whether claims have just begun, or ceased, to be followed."""
        is_there = trouble is None or trouble.outage is Outage.FAILING
        (self._listed.add if is_there else self._listed.discard)(kind)
        if is_news := self.inventory.is_followed != (self._listed >= NEEDED):
            self.inventory.follow(self._listed >= NEEDED)
            self.see_keys(list(self.inventory.claims), now)
            self.stale |= {uid: pod for uid, (pod, _) in self._pods.items()}
        return is_news

    def see_keys(self, keys: Iterable[Key], now: float) -> None:
        """These claims or templates have changed."""
        for key in keys:
            self._settle(key, now + _BINDING_SECONDS, now)
            self._spoil(key)

    def see_pod(self, pod: Pod, now: float) -> Pod:
        """Returns it joined."""
        if self._is_fork:
            return pod if pod.spec.node_name else self.inventory.joined(pod)
        if (pod.spec.resource_claims or pod.status.extended_resource_claim_status) and not pod.finished:
            keys = {key for pair in references(pod) for key in pair if key and key[2]}
            before = self._pods[pod.uid][1] if pod.uid in self._pods else set()
            self._pods[pod.uid] = pod, keys
            self._leave(pod.uid, before - keys, now)
            for key in keys:
                self._users.setdefault(key, {})[pod.uid] = None
                self._settle(key, now + _BINDING_SECONDS, now)
        self.stale.pop(pod.uid, None)
        return self.inventory.joined(pod)

    def forget(self, uid: str, now: float) -> None:
        if (known := self._pods.pop(uid, None)) is not None:
            self._leave(uid, known[1], now)
        self.stale.pop(uid, None)

    def tend(self, now: float, *, at_start: bool = False) -> None:
        for key, due in list(self._unused.items()):
            if at_start and not self.inventory.claims[key].is_reserved:
                due = self._unused[key] = now
            if due <= now and key not in self.inventory.payers:
                self._settle(key, due, now)

    def _leave(self, uid: str, keys: set[Key], now: float) -> None:
        for key in keys:
            del self._users[key][uid]
            if not self._users[key]:
                del self._users[key]
            self._settle(key, now + _FREEING_SECONDS, now)

    def _spoil(self, key: Key) -> None:
        self.stale |= {uid: self._pods[uid][0] for uid in self._users.get(key, ())}

    def _settle(self, key: Key, due: float, now: float) -> None:
        """`due` is when it would count by itself, if it has just come to be unused."""
        if key[0] is not ResourceClaim:
            return
        inventory, own_uid = self.inventory, f"claim/{key[1]}/{key[2]}"
        claim, before = inventory.claims.get(key), inventory.payers.pop(key, None)
        is_allocated = claim is not None and bool(claim.cards) and inventory.is_followed
        users = self._users.get(key, {})
        bound = [uid for uid in users if self._pods[uid][0].spec.node_name]
        if is_allocated and not bound:
            due = self._unused.setdefault(key, due)
        else:
            self._unused.pop(key, None)
        was_alone = before is not None and before[0] == own_uid
        is_held = not was_alone and any(uid in self._ledger.holds for uid in users)
        if claim and is_allocated and (claim.is_kept or (not bound and due <= now and not is_held)):
            inventory.payers[key] = own_uid, len(bound) > 1
        elif is_allocated and bound:
            inventory.payers[key] = before[0] if before and before[0] in bound else bound[0], len(bound) > 1
        after, first = inventory.payers.get(key), inventory.firsts.pop(key, None)
        if after is None and len(users) > 1:
            inventory.firsts[key] = next(iter(users))
        if (after, inventory.firsts.get(key)) != (before, first):
            self._spoil(key)
        node, results = inventory.results(key, own_uid) if after and after[0] == own_uid else ("", ())
        if results:
            grants, facts = grants_of(results), PodFacts(own_uid, key[1], f"claim-{key[2]}")
            self._holds.reserve(
                Kind.CLAIM, Allocation(facts, node, Kind.CLAIM, (), grants, peak_use(grants), turn=0)
            )
        elif was_alone:
            self._holds.release(Kind.CLAIM, own_uid)
