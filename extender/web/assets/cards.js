// The totals, and the map of domains and cards.

import { read } from "./api.js";
import { bar, counted, filled, h, heat, number, percent, size } from "./dom.js";
import { cardName, isSought, pager, podKey, podLink, warning } from "./parts.js";
import { closeLink, link, openLink } from "./place.js";

const NODES_PER_PAGE = 60;
const MOST_FOUND = 3;
const LEGEND = { idle: "idle", light: "under 60%", busy: "under 90%", full: "90% or more", closed: "closed" };

export async function showCards({ place, summary, show }) {
  const byDomain = !place.search && summary.usage.nodes > NODES_PER_PAGE && summary.domains.length > 0;
  // A search looks through the whole cluster, wherever it was typed.
  const scope = place.search ? { search: place.search } : { domain: place.domain };
  const paging = { offset: place.page * NODES_PER_PAGE, limit: NODES_PER_PAGE };
  const listing = byDomain ? null : await read(["nodes"], { ...scope, gpuOnly: true, ...paging });
  show("identity", [`schedulerName: ${summary.scheduler}`, h("span.tag", null, summary.role)]);
  show("totals", totals(summary));
  show("cards", map(place, summary, listing));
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
    tile("Waiting", number(waiting), `cluster-wide, with ${counted(holds, "hold")}`),
  ];
}

// `listing` is null where there are too many nodes to show, and domains stand for them.
function map(place, summary, listing) {
  const legend = Object.entries(LEGEND).map(([kind, text]) => h(`span.key.${kind}`, null, text));
  const faults = Object.entries(summary.faults).map(([fault, nodes]) =>
    h("a.tag.warning", { href: link({ search: fault, page: null }), "data-key": fault }, `${fault} on ${counted(nodes, "node")}`),
  );
  return [
    h(".heading", null, crumbs(place), h(".legend", null, "Memory booked:", legend)),
    faults.length > 0 && h(".faults", null, faults),
    listing ? nodes(place, listing) : h(".domains", null, summary.domains.map(domainTile)),
  ];
}

const domainLink = (domain) => link({ domain, search: null, page: null });

function crumbs({ domain, search }) {
  const parts = domain === null || search ? [] : domain.split("/");
  const steps = parts.map((part, at) => [
    " / ",
    h("a", { href: domainLink(parts.slice(0, at + 1).join("/")) }, part || "(empty)"),
  ]);
  return h("h2.crumbs", null, h("a", { href: domainLink(null) }, "Cluster"), steps, search && ` / “${search}”`);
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
  const narrowed = place.search || place.domain !== null || place.page;
  const none = h("p.empty", null, narrowed ? "No GPU node matches." : "No node registers cards.");
  return [groups.length ? groups : none, pager("page", place.page, NODES_PER_PAGE, listing.total)];
}

function nodeTile(node, selected) {
  const models = new Set(node.cards.map((card) => card.model.replace(/^NVIDIA[- ](NVIDIA )?/, "")));
  const warnings = [
    node.cordoned && "cordoned",
    node.unreachable && "unreachable",
    node.refusal?.split(":")[0],
    node.cards.some((card) => card.overbooked) && "over-booked",
  ].filter(Boolean);
  const found = [...new Set(node.cards.flatMap((card) => card.bookings.map(podKey)))].filter((key) => isSought(key));
  const href = selected ? closeLink() : openLink("node", node.name);
  return h(
    node.cordoned || node.unreachable || node.refusal ? ".node.shut" : ".node",
    { "aria-current": selected || null, "data-key": node.name },
    h("h4", null, h("a", { href }, node.name)),
    h(".cells", { role: "img", "aria-label": node.cards.map(describe).join("; ") }, node.cards.map(cell)),
    h("p", null, [...models].join(", ")),
    warnings.map(warning),
    found.slice(0, MOST_FOUND).map((key) => h("p.found", null, podLink(key))),
    found.length > MOST_FOUND && h("p", null, `and ${number(found.length - MOST_FOUND)} more`),
  );
}

function describe(card) {
  const use = `${cardName(card)}: ${number(card.usedMemory)} of ${number(card.memory)} MiB, ${card.usedCores} cores`;
  return card.closed ? `${use}, ${card.closed}` : use;
}

// A card fills from below, with one layer for each booking.
function cell(card) {
  const layer = (booking) => `span.${booking.state}${isSought(podKey(booking)) ? ".sought" : ""}`;
  return h(
    `span.cell.${card.closed ? "closed" : card.overbooked ? "overbooked" : heat(card.usedMemory, card.memory)}`,
    { title: describe(card) },
    card.bookings.map((booking) => filled(layer(booking), booking.memory, card.memory)),
  );
}
