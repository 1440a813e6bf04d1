// What would let the waiting pods run. It is worked out only while it is open.

import { read } from "./api.js";
import { counted, h, moment, number } from "./dom.js";
import { detailHeading, list, nodeLink, nodeLinks, podLink } from "./parts.js";
import { prose } from "./prose.js";

const MOST_NAMED = 5;

function pods(keys) {
  const named = keys.slice(0, MOST_NAMED).map((key, at) => [at > 0 && ", ", podLink(key)]);
  const more = h("a", { href: "#", "data-skip-to": "waiting" }, `${number(keys.length - MOST_NAMED)} more`);
  return [named, keys.length > MOST_NAMED && [" and ", more]];
}

const move = (each) => h("p", null, "Move ", podLink(each.pod), " from ", nodeLink(each.from), " to ", nodeLink(each.to));

const purchase = (nodes) => [
  h("strong", null, counted(nodes.count, "node")),
  [nodes.pool ? ` of pool ${nodes.pool}` : [" like ", nodeLink(nodes.like)], `, for ${counted(nodes.pods, "pod")}: `, pods(nodes.starts)],
  h("p.quiet", null, nodes.shape),
  nodes.leaves.length > 0 && h("p.quiet", null, "Not for ", pods(nodes.leaves)),
];

const askedFor = (asked) => [
  h("strong", null, counted(asked.count, "node")),
  [` of pool ${asked.pool}, since `, moment(asked.since)],
  asked.starts.length > 0 && h("p", null, "For ", pods(asked.starts)),
  asked.starting.length > 0 && h("p.quiet", null, "Starting: ", nodeLinks(asked.starting)),
];

export const PLAN = {
  id: "plan",
  subject: (place) => place.plan,
  heading: () => detailHeading("Capacity plan"),
  read: () => read(["plan"]),
  body(plan) {
    const parts = [
      list("Have room already", plan.starting.length ? [pods(plan.starting)] : []),
      list("Start soon, as deadlines end other pods", plan.soon.map((each) => [pods(each.pods), ": by ", moment(each.by)])),
      list("Asked of the autoscaler", plan.asked.map(askedFor)),
      list("Uncordon", plan.uncordon.map((each) => ["For ", pods(each.pods), ":", each.nodes.map((name) => [" ", nodeLink(name)])])),
      list("Moves", plan.moves.map((each) => ["For ", pods(each.pods), each.moves.map(move)])),
      list(plan.nodes.length > 1 ? "Nodes to add, one of" : "Nodes to add", plan.nodes.map(purchase)),
      list("No node would help", plan.unhelped.map((each) => [pods(each.pods), h("p.quiet", null, prose(each.cause))])),
      list("Also", plan.notes.map((note) => prose(note))),
    ].filter(Boolean);
    return parts.length ? h(".explanation", null, parts) : h("p.empty", null, "No pod is waiting.");
  },
};
