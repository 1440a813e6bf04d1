// The pods that wait, and why.

import { age, counted, h, number } from "./dom.js";
import { cardDetail, nodeLink, pager } from "./parts.js";
import { link } from "./place.js";

export const PODS_PER_PAGE = 6;
export const podKey = (pod) => `${pod.namespace}/${pod.pod}`;

// `explanations` fills as the answers come. Null there is a pod that has gone since it was listed.
export function waiting(place, listing, explanations) {
  const rows = listing.pods.map((pod) => row(pod, explanations.get(podKey(pod)), podKey(pod) === place.pod));
  const none = h("p.empty", null, place.search || place.podPage ? "No waiting pod matches." : "No pod is waiting.");
  return [
    h(".heading", null, h("h2", null, "Waiting pods"), h("span.quiet", null, number(listing.total))),
    rows.length ? rows : none,
    pager("podPage", place.podPage, PODS_PER_PAGE, listing.total),
  ];
}

function row(pod, told, open) {
  const created = Date.parse(pod.created);
  const facts = [pod.priority && `priority ${pod.priority}`, created && age(created)].filter(Boolean);
  return h(
    "article.pod",
    null,
    h(
      "a",
      { href: link({ pod: open ? null : podKey(pod) }), "aria-expanded": open, "data-key": podKey(pod) },
      h("h3", null, podKey(pod)),
      h("span.quiet", null, facts.join(", ")),
    ),
    h("p", null, told === null ? "It no longer waits." : (told?.summary ?? "Working it out…")),
    open && told && explanation(told),
  );
}

function explanation(told) {
  const section = (title, ...content) => [h("h4.section", null, title), content];
  const list = (title, items) => items.length > 0 && section(title, h("ul", null, items.map((item) => h("li", null, item))));
  const place = (title, where) => where && section([title, nodeLink(where.node)], where.cards.map(cardDetail));
  const refusals = told.refusals.map((each) =>
    h(
      "tr",
      { title: `${each.reason}, such as on ${each.examples.join(", ")}` },
      h("td", null, each.meaning),
      h("td.figure", null, counted(each.nodes, "node")),
    ),
  );
  return h(
    ".explanation",
    null,
    list("Asks for", told.asks),
    place("Held on ", told.place),
    refusals.length > 0 && section("Refused for", h("table", null, refusals)),
    place("Nearest miss: ", told.nearest),
    list("What would make it fit", told.remedies),
    list("Also", told.notes),
  );
}
