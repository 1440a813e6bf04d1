// The totals, and the map of domains and cards.

import { read } from "./api.js";
import { bar, counted, h, heat, moment, number, percent, size } from "./dom.js";
import { isPastTheEnd, pager, warning } from "./parts.js";
import { link, openLink } from "./place.js";
import { legend, nodeTile } from "./tiles.js";

const NODES_PER_PAGE = 60;
// The last map stays for this long while the next is read, so that the page does not jump.
const PATIENCE_MS = 400;

const subjectOf = ({ domain, search, fault, page }) => JSON.stringify([domain, search, fault, page]);
let drawn = null;
let patience;

// Keeps another place's map from standing under this address. Returns what to call if the reads fail.
export function awaitCards(place, show) {
  const instead = (message) => {
    clearTimeout(patience);
    if (drawn === subjectOf(place) || !show("cards", [h(".heading", null, crumbs(place)), message])) return;
    show("totals", null);
    drawn = null;
  };
  clearTimeout(patience);
  patience = setTimeout(() => instead(h("p.empty", null, "Working it out…")), PATIENCE_MS);
  return (problem) => instead(h("p.caution", null, `${problem}. It is tried again by itself.`));
}

export async function showCards({ place, summary, show }) {
  const byDomain = !place.search && !place.fault && summary.usage.nodes > NODES_PER_PAGE && summary.domains.length > 0;
  // A search looks through the whole cluster, wherever it was typed.
  const scope = place.search ? { search: place.search } : { domain: place.domain, search: place.fault };
  const paging = { offset: place.page * NODES_PER_PAGE, limit: NODES_PER_PAGE };
  const listing = byDomain ? null : await read(["nodes"], { ...scope, gpuOnly: true, ...paging });
  if (listing && isPastTheEnd("page", place.page, NODES_PER_PAGE, listing.total)) return;
  show("identity", [`schedulerName: ${summary.scheduler}`, h("span.tag", null, summary.role)]);
  show("to-waiting", `Waiting: ${number(summary.waiting)}`);
  show("totals", totals(summary));
  if (show("cards", map(place, summary, listing))) drawn = subjectOf(place);
}

function totals({ usage, fragmentedMemory, waiting, holds }) {
  const tile = (name, figure, detail, gauge) =>
    h(".total.panel", null, h("h2", null, name), h("strong", null, figure), gauge, h("p", null, detail));
  const use = (name, used, whole, text) => tile(name, percent(used, whole), text, bar(used, whole));
  return [
    tile("Cards", number(usage.cards), `${number(usage.idleCards)} idle, across ${counted(usage.nodes, "node")}`),
    use("Memory", usage.usedMemory, usage.memory, `${size(usage.usedMemory)} of ${size(usage.memory)}`),
    use("Cores", usage.usedCores, usage.cores, `${number(usage.usedCores)} of ${number(usage.cores)}`),
    tile("Stranded", size(usage.strandedMemory), "free, but no pod can book it"),
    tile("Fragmented", size(fragmentedMemory), "free, but too scattered for the average waiting pod"),
    tile("Waiting", h("a", { href: "#", "data-skip-to": "waiting" }, number(waiting)), `pods in all, and ${counted(holds, "hold")}`),
  ];
}

// `listing` is null where there are too many nodes to show, and domains stand for them.
function map(place, summary, listing) {
  const domain = place.search ? null : place.domain;
  const faults = Object.entries(summary.faults).map(([fault, nodes]) =>
    h("a.tag.warning", { href: link({ domain, fault, search: null, page: null }), "data-key": fault }, `${fault} on ${counted(nodes, "node")}`),
  );
  const asked = summary.asked.map((each) =>
    h("a.tag", { href: openLink("plan", "open"), "data-key": each.pool }, `${counted(each.count, "node")} of ${each.pool} asked for since `, moment(each.since)),
  );
  return [
    h(".heading", null, crumbs(place)),
    legend(),
    faults.length + asked.length > 0 && h(".faults", null, faults, asked),
    listing ? nodes(place, listing) : h(".domains", null, summary.domains.map(domainTile)),
  ];
}

const domainLink = (domain) => link({ domain, search: null, fault: null, page: null });

function crumbs({ domain, search, fault }) {
  const parts = domain === null || search ? [] : domain.split("/");
  const steps = parts.map((part, at) => [
    " / ",
    h("a", { href: domainLink(parts.slice(0, at + 1).join("/")) }, part || "(empty)"),
  ]);
  const narrowed = search ? ` / “${search}”` : fault && ` / ${fault}`;
  return h("h2.crumbs", null, h("a", { href: domainLink(null) }, "Cluster"), steps, narrowed);
}

function domainTile({ name, usage, faults }) {
  const troubled = Object.keys(faults);
  return h(
    `a.domain.${heat(usage.usedMemory, usage.memory)}`,
    { href: domainLink(name), "data-key": name },
    h("h3", null, name.split("/").at(-1) || "(empty)", h("span", null, percent(usage.usedMemory, usage.memory))),
    bar(usage.usedMemory, usage.memory),
    h("p", null, `${counted(usage.nodes, "node")}, ${counted(usage.idleCards, "idle card")}`),
    troubled.map(warning),
  );
}

function nodes(place, listing) {
  const groups = [...Map.groupBy(listing.nodes, (node) => node.domain)].map(([domain, members]) =>
    h(
      ".group",
      { "data-key": domain },
      domain !== null && h("h3", null, h("a", { href: domainLink(domain) }, domain.replaceAll("/", " / "))),
      h(".nodes", null, members.map((node) => nodeTile(node, node.name === place.node))),
    ),
  );
  const narrowed = place.search || place.domain !== null || place.fault;
  const none = h("p.empty", null, narrowed ? "No GPU node matches." : "No node registers cards.");
  return [groups.length ? groups : none, pager("page", place.page, NODES_PER_PAGE, listing.total)];
}
