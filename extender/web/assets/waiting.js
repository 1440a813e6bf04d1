// The pods that wait, each with its cause in a sentence.

import { read } from "./api.js";
import { age, h, number } from "./dom.js";
import { groupLink, nodeLink, pager, podKey, podLink } from "./parts.js";
import { openLink } from "./place.js";

const PODS_PER_PAGE = 6;
const NAMED_NODES = 4;

let listing = { pods: [], total: 0 };
// By pod. It fills as the answers come.
let summaries = new Map();

export async function showWaiting({ place, show }) {
  listing = await read(["waiting"], { search: place.search, offset: place.podPage * PODS_PER_PAGE, limit: PODS_PER_PAGE });
  summaries = new Map(listing.pods.map((pod) => [podKey(pod), summaries.get(podKey(pod))]));
  show("waiting", waiting(place));
}

// One pod at a time, and after all else: each is tried on every node.
export async function explainWaiting({ place, show }, onlyNew) {
  for (const pod of listing.pods) {
    if (onlyNew && summaries.get(podKey(pod))) continue;
    const told = await read(["explain", pod.namespace, pod.pod], { brief: true });
    summaries.set(podKey(pod), told?.summary ?? "It no longer waits.");
    if (!show("waiting", waiting(place))) return;
  }
}

function waiting(place) {
  const none = h("p.empty", null, place.search || place.podPage ? "No waiting pod matches." : "No pod is waiting.");
  return [
    h(".heading", null, h("h2", null, "Waiting pods"), h("span.quiet", null, number(listing.total))),
    listing.total > 0 && h("p.quiet", null, h("a", { href: openLink("plan", "open") }, "What would let them run?")),
    listing.pods.length ? listing.pods.map((pod, at) => row(pod, podKey(pod) === place.pod, listing.pods[at - 1])) : none,
    pager("podPage", place.podPage, PODS_PER_PAGE, listing.total),
  ];
}

function row(pod, open, above) {
  const summary = summaries.get(podKey(pod));
  const isRepeat = summary && pod.group && pod.group === above?.group && summary === summaries.get(podKey(above));
  const created = Date.parse(pod.created);
  const facts = [pod.turn && `number ${number(pod.turn.place)} in the queue`, pod.priority && `priority ${pod.priority}`, created && age(created)].filter(Boolean);
  return h(
    "article.pod",
    { "data-key": podKey(pod), "aria-current": open || null },
    h(".heading", null, h("h3", null, podLink(podKey(pod))), h("span.quiet", null, facts.join(", "))),
    pod.group && h("p.quiet", null, "A member of ", groupLink(pod)),
    pod.turn?.reservedOn.length > 0 && reservation(pod.turn),
    isRepeat ? h("p.quiet", null, "It waits for the same cause.") : h("p.summary", null, summary ?? "Working it out…"),
  );
}

function reservation({ reservedOn, expectedStart }) {
  const nodes = reservedOn.slice(0, NAMED_NODES).flatMap((name, at) => [at ? ", " : "", nodeLink(name)]);
  const more = reservedOn.length > NAMED_NODES ? ` and ${number(reservedOn.length - NAMED_NODES)} more` : "";
  const start = expectedStart ? `free by ${new Date(expectedStart).toLocaleString()}` : "no deadline tells when they are free";
  return h("p.reserved", null, "Cards are reserved on ", nodes, `${more}; ${start}.`);
}
