// The jobs that wait, each with its cause in a sentence.

import { read } from "./api.js";
import { age, counted, h, number } from "./dom.js";
import { showPanel } from "./panel.js";
import { groupLink, isPastTheEnd, pager, podKey, podLink, reservation } from "./parts.js";
import { link, openLink } from "./place.js";
import { prose } from "./prose.js";

const ROWS_PER_PAGE = 6;

let rows = [];
// By pod: its explanation, or else why there is none. It fills as the answers come.
let causes = new Map();

const WAITING = {
  id: "waiting",
  subject: ({ search, owner, podPage }) => JSON.stringify({ search, owner: search ? null : owner, podPage }),
  heading: (_, listing) =>
    h(".heading", null, h("h2", null, "Waiting"), listing && h("span.quiet", null, counted(listing.total, listing.owner ? "pod" : "job"))),
  async read(subject) {
    const { search, owner, podPage } = JSON.parse(subject);
    const listing = await read(["waiting"], { search, owner, byJob: !owner, offset: podPage * ROWS_PER_PAGE, limit: ROWS_PER_PAGE });
    if (listing === null) throw new Error("The list cannot be found");
    rows = listing.pods;
    causes = new Map(rows.map((pod) => [podKey(pod), causes.get(podKey(pod))]));
    return isPastTheEnd("podPage", podPage, ROWS_PER_PAGE, listing.total) ? undefined : { ...listing, owner };
  },
  body: (listing, place) => [
    listing.owner && h("p.quiet", null, `Of ${listing.pods[0]?.ownerTitle ?? "one owner"}. `, h("a", { href: link({ owner: null, podPage: null }) }, "Show all jobs")),
    listing.total > 0 && h("p.quiet", null, h("a", { href: openLink("plan", "open") }, "What would let them run?")),
    listing.pods.map((pod) => row(pod, place)),
    listing.total === 0 && h("p.empty", null, place.search || listing.owner ? "No waiting pod matches." : "No pod is waiting."),
    pager("podPage", place.podPage, ROWS_PER_PAGE, listing.total),
  ],
};

// The causes come one at a time, as each pod is tried on every node.
export async function showWaiting(context) {
  const redraw = await showPanel(WAITING, context);
  for (const pod of context.isCurrent() ? rows : []) {
    if (context.moved && causes.get(podKey(pod))?.summary) continue;
    const cause = await read(["explain", pod.namespace, pod.pod], { brief: true }).then(
      (told) => told ?? { problem: "It no longer waits." },
      (error) => (causes.get(podKey(pod))?.summary ? causes.get(podKey(pod)) : { problem: `Its cause is not known: ${error.message}.` }),
    );
    if (!context.isCurrent()) return;
    causes.set(podKey(pod), cause);
    redraw();
  }
}

function row(pod, place) {
  const cause = causes.get(podKey(pod));
  const created = Date.parse(pod.created);
  const facts = [
    pod.count > 1 && counted(pod.count, "pod"),
    pod.turn && `number ${number(pod.turn.place)} in the queue`,
    pod.priority && `priority ${pod.priority}`,
    created && age(created),
  ].filter(Boolean);
  const ofOwner = pod.count > 1 && h("a", { href: link({ owner: pod.owner, podPage: null, search: null }) }, pod.ownerTitle);
  const job = pod.group ? groupLink(pod) : ofOwner;
  const isOpen = podKey(pod) === place.pod || (pod.group !== null && pod.group === place.group);
  return h(
    "article.pod",
    { "data-key": podKey(pod), "aria-current": isOpen || null },
    h(".heading", null, h("h3", null, job || podLink(podKey(pod))), h("span.quiet", null, facts.join(", "))),
    job && h("p.quiet", null, "First in line: ", podLink(podKey(pod))),
    reservation(pod.turn),
    cause?.summary ? h("p.summary", null, prose(cause.summary, cause)) : h("p.quiet", null, cause?.problem ?? "Working it out…"),
    cause?.scaleUp && h("p.reserved", null, prose(cause.scaleUp, cause)),
  );
}
