// What would let the waiting pods run. It is worked out only while it is open.

import { read } from "./api.js";
import { counted, h, number } from "./dom.js";
import { detailHeading, list, nodeLink, podLink } from "./parts.js";

const MOST_NAMED = 5;

function pods(keys) {
  const named = keys.slice(0, MOST_NAMED).map((key, at) => [at > 0 && ", ", podLink(key)]);
  return [named, keys.length > MOST_NAMED && ` and ${number(keys.length - MOST_NAMED)} more`];
}

const move = (each) => h("p", null, "Move ", podLink(each.pod), " from ", nodeLink(each.from), " to ", nodeLink(each.to));

const purchase = (nodes) => [
  h("strong", null, counted(nodes.count, "node")),
  [" like ", nodeLink(nodes.like), `, for ${counted(nodes.pods, "pod")}`],
  h("p.quiet", null, nodes.shape),
  nodes.leaves.length > 0 && h("p.quiet", null, "Not for ", pods(nodes.leaves)),
];

export async function showPlan({ place, show }) {
  if (!place.plan) return show("plan", null);
  const heading = detailHeading("Capacity plan");
  if (document.getElementById("plan").hidden) show("plan", [heading, h("p.empty", null, "Working it out…")]);
  const plan = await read(["plan"]);
  const parts = [
    list("Have room already", plan.starting.length ? [pods(plan.starting)] : []),
    list("Start soon, as deadlines end other pods", plan.soon.map((each) => [pods(each.pods), `: by ${each.by}`])),
    list("Uncordon", plan.uncordon.map((each) => ["For ", pods(each.pods), ":", each.nodes.map((name) => [" ", nodeLink(name)])])),
    list("Moves", plan.moves.map((each) => ["For ", pods(each.pods), each.moves.map(move)])),
    list(plan.nodes.length > 1 ? "Nodes to add, one of" : "Nodes to add", plan.nodes.map(purchase)),
    list("No node would help", plan.unhelped.map((each) => [pods(each.pods), h("p.quiet", null, each.cause)])),
    list("Also", plan.notes),
  ].filter(Boolean);
  show("plan", [heading, parts.length ? h(".explanation", null, parts) : h("p.empty", null, "No pod is waiting.")]);
}
