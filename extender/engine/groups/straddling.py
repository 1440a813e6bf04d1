"""Jobs whose running pods already lie in several domains, though their role requires one.

They began before their kind was read, or a node has been relabelled. Held to one of those domains, a pod
that is replaced could never return to its place.
"""

from collections import defaultdict

from extender.engine.groups.members import GroupSpec, Members
from extender.ledger.ledger import Ledger
from extender.model.group import Membership, Mode, Section, Topology

# A section's name, a role and one of its replicas.
_Replica = tuple[str, str, int | None]


def eased_sections(members: Members, spec: GroupSpec, ledger: Ledger) -> dict[str, Section]:
    """By UID, for such a role's members: a section for each replica, preferred if that straddles too."""
    if not members.is_sized_by_object or members.workload.built_in:
        return {}
    whole, domains = Section("", spec.topology, spec.slices), ledger.domains
    replicas: dict[str, _Replica] = {}
    homes: dict[str | _Replica, set[int]] = defaultdict(set)
    for uid, record in members.records.items():
        if not isinstance(says := record.membership, Membership):
            continue
        topology = spec.sections.get(says.section, whole).topology
        if topology.mode is Mode.REQUIRED and topology.level is not None:
            replica = replicas[uid] = says.section, record.seat.role, record.seat.replica
            allocation = ledger.allocations.get(uid) if members.is_anchor(record) else None
            if allocation is not None and domains.labelled[row := ledger.rows[allocation.node]]:
                for part in (says.section, replica):
                    homes[part].add(int(domains.numbers[topology.level][row]))

    def eased(replica: _Replica) -> Section:
        section = spec.sections.get(replica[0], whole)
        mode = Mode.REQUIRED if len(homes[replica]) < 2 else Mode.PREFERRED
        name = " ".join(str(each) for each in replica[1:] if each is not None)
        return Section(name, Topology(mode, section.topology.level), section.slices)

    return {uid: eased(replica) for uid, replica in replicas.items() if len(homes[replica[0]]) > 1}
