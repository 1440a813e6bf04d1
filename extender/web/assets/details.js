// One node, pod or group in full. Each is read by its own name, so it stays open whatever else changes.

import { read } from "./api.js";
import { counted, h, number } from "./dom.js";
import { cardDetails, detailHeading, groupLink, groupTitle, list, nodeLink, nodeLinks, podKey, podLink, reservation, section } from "./parts.js";
import { prose } from "./prose.js";

export const NODE = {
  id: "node",
  subject: (place) => place.node,
  heading: (name) => detailHeading(name),
  read: (name) => read(["nodes", name]),
  body: nodeDetail,
};

export const POD = {
  id: "pod",
  subject: (place) => place.pod,
  heading: (key, told) => detailHeading(key, told && h("span.tag", null, told.state)),
  read(key) {
    const [namespace, ...name] = key.split("/");
    return read(["explain", namespace, name.join("/")]);
  },
  body: (told) => [
    told?.group && h("p.quiet", null, "A member of ", groupLink(told)),
    told ? explanation(told) : h("p.empty", null, "There is no such pod: it has ended, or it is another scheduler's."),
  ],
};

export const GROUP = {
  id: "group",
  subject: (place) => place.group,
  heading: (name, group) => detailHeading(group?.title ?? groupTitle(name)),
  async read(name) {
    const group = await read(["groups", ...name.split("/")]);
    const waiting = group?.members.find((member) => member.state === "waiting");
    return group && { ...group, told: waiting && (await read(["explain", waiting.namespace, waiting.pod])) };
  },
  body: groupDetail,
};

function nodeDetail(node) {
  if (!node?.cards) return h("p.empty", null, "There is no such node.");
  const lock = node.lock && ["Locked for ", podLink(node.lock.holder ?? "an unnamed pod"), ` since ${node.lock.ageSeconds} s ago.`];
  return [
    h("p.quiet", null, `${node.pods} of ${counted(node.podSlots, "pod slot")} taken. `, lock),
    node.waitingBinds > 0 && h("p.quiet", null, `${counted(node.waitingBinds, "bind")} in line for the lock.`),
    node.cordoned && h("p.caution", null, "The node is cordoned, so kube-scheduler sends no new pod here."),
    node.unreachable && h("p.caution", null, "The node is unreachable or not ready, so no new pod starts here."),
    node.refusal && h("p.caution", null, node.refusal),
    node.maintenance && list("May still be running at its maintenance", node.maintenance.running.map((pod) => podLink(podKey(pod)))),
    node.warnings.map((text) => h("p.caution", null, text)),
    node.unrecorded.map((key) => h("p", null, podLink(key), " runs here, on cards that are not known.")),
    cardDetails(node.cards),
  ];
}

function groupDetail(group) {
  if (!group) return h("p.empty", null, "There is no such group: none of its pods is left.");
  const rows = group.members.map((member) =>
    h(
      "tr",
      { "data-key": member.pod },
      h("td", null, podLink(podKey(member))),
      h("td", null, member.node && nodeLink(member.node)),
      h("td.figure", null, member.state),
    ),
  );
  const unlisted = group.total - rows.length;
  return [
    h("p.quiet", null, `${number(group.bound)} of ${counted(group.size ?? group.total, "pod")} bound`),
    group.told && explanation(group.told),
    section("Members", h("table.members", null, rows), unlisted > 0 && h("p.quiet", null, `and ${number(unlisted)} more`)),
  ];
}

function explanation(told) {
  const place = (title, where) => where && section([title, nodeLink(where.node)], cardDetails(where.cards));
  // The reservation says it already.
  const isReserved = told.turn?.reservedOn.length > 0 && told.nextStep?.includes("reserved for it");
  const said = (text) => prose(text, told);
  const refusals = told.refusals.map((each) =>
    h(
      "tr",
      { "data-key": each.reason },
      h("td", null, each.meaning, h("p.quiet", null, `${each.reason}: `, nodeLinks(each.examples))),
      h("td.figure", null, counted(each.nodes, "node")),
    ),
  );
  return h(
    ".explanation",
    null,
    h("p.summary", null, said(told.summary)),
    reservation(told.turn),
    told.nextStep && !isReserved && h("p.next", null, h("b", null, "Next: "), said(told.nextStep)),
    list("What would make it fit", told.remedies.filter((each) => each !== told.nextStep).map(said)),
    list("Asks for", told.asks),
    place(told.state === "bound" ? "Bound to " : "Held on ", told.place),
    refusals.length > 0 && section("Refused for", h("table", null, refusals)),
    place("Nearest miss: ", told.nearest),
    list("Also", told.notes.map(said)),
  );
}
