// One node, pod or group in full. Each is read by its own name, so it stays open whatever else changes.

import { read } from "./api.js";
import { counted, h, number } from "./dom.js";
import { cardDetail, detailHeading, groupLink, groupTitle, list, nodeLink, podKey, podLink, section } from "./parts.js";

export async function showNode({ place, show }) {
  show("node", place.node && [detailHeading(place.node), nodeDetail(await read(["nodes", place.node]))]);
}

function nodeDetail(node) {
  if (!node?.cards) return h("p.empty", null, "There is no such node.");
  const lock = node.lock && `Locked for ${node.lock.holder ?? "an unnamed pod"} since ${node.lock.ageSeconds} s ago.`;
  return [
    h("p.quiet", null, `${node.pods} of ${counted(node.podSlots, "pod slot")} taken. `, lock),
    node.waitingBinds > 0 && h("p.quiet", null, `${counted(node.waitingBinds, "bind")} in line for the lock.`),
    node.cordoned && h("p.caution", null, "The node is cordoned, so kube-scheduler sends no new pod here."),
    node.unreachable && h("p.caution", null, "The node is unreachable or not ready, so no new pod starts here."),
    node.refusal && h("p.caution", null, node.refusal),
    node.warnings.map((text) => h("p.caution", null, text)),
    node.cards.map(cardDetail),
  ];
}

export async function showPod({ place, show }) {
  if (!place.pod) return show("pod", null);
  const [namespace, ...name] = place.pod.split("/");
  const told = await read(["explain", namespace, name.join("/")]);
  show("pod", [
    detailHeading(place.pod, told && h("span.tag", null, told.state)),
    told?.group && h("p.quiet", null, "A member of ", groupLink(told)),
    told ? explanation(told) : h("p.empty", null, "There is no such pod: it has ended, or it is another scheduler's."),
  ]);
}

export async function showGroup({ place, show }) {
  if (!place.group) return show("group", null);
  const group = await read(["groups", ...place.group.split("/")]);
  const heading = detailHeading(group?.title ?? groupTitle(place.group));
  if (!group) return show("group", [heading, h("p.empty", null, "There is no such group: none of its pods is left.")]);
  const waiting = group.members.find((member) => member.state === "waiting");
  const told = waiting && (await read(["explain", waiting.namespace, waiting.pod]));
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
  show("group", [
    heading,
    h("p.quiet", null, `${number(group.bound)} of ${counted(group.size ?? group.total, "pod")} bound`),
    told && explanation(told),
    section("Members", h("table.members", null, rows), unlisted > 0 && h("p.quiet", null, `and ${number(unlisted)} more`)),
  ]);
}

// The service marks commands with backticks.
const withCode = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", null, part) : part));

function explanation(told) {
  const place = (title, where) => where && section([title, nodeLink(where.node)], where.cards.map(cardDetail));
  const refusals = told.refusals.map((each) =>
    h(
      "tr",
      { "data-key": each.reason },
      h("td", null, each.meaning, h("p.quiet", null, `${each.reason}: `, each.examples.map((name, at) => [at > 0 && ", ", nodeLink(name)]))),
      h("td.figure", null, counted(each.nodes, "node")),
    ),
  );
  return h(
    ".explanation",
    null,
    h("p.summary", null, told.summary),
    list("What would make it fit", told.remedies.map(withCode)),
    list("Asks for", told.asks),
    place(told.state === "bound" ? "Bound to " : "Held on ", told.place),
    refusals.length > 0 && section("Refused for", h("table", null, refusals)),
    place("Nearest miss: ", told.nearest),
    list("Also", told.notes.map(withCode)),
  );
}
