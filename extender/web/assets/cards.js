// The totals, the map of domains and cards, and one node's bookings.

import { bar, counted, filled, h, heat, number, percent, size } from "./dom.js";
import { cardDetail, pager } from "./parts.js";
import { link } from "./place.js";

export const NODES_PER_PAGE = 60;
const LEGEND = { idle: "idle", light: "under 60%", busy: "under 90%", full: "90% or more", closed: "closed" };

export function totals({ usage, waiting, holds }) {
  const tile = (name, figure, detail, gauge) =>
    h(".total.panel", null, h("h2", null, name), h("strong", null, figure), gauge, h("p", null, detail));
  const use = (name, used, whole, text) => tile(name, percent(used, whole), text, bar(used, whole));
  return [
    tile("Cards", number(usage.cards), `${number(usage.idleCards)} idle, across ${counted(usage.nodes, "node")}`),
    use("Memory", usage.usedMemory, usage.memory, `${size(usage.usedMemory)} of ${size(usage.memory)}`),
    use("Cores", usage.usedCores, usage.cores, `${number(usage.usedCores)} of ${number(usage.cores)}`),
    tile("Stranded", size(usage.strandedMemory), "free, but no pod can book it"),
    tile("Waiting", number(waiting), `cluster-wide, with ${counted(holds, "hold")}`),
  ];
}

// `listing` is null where there are too many nodes to show, and domains stand for them.
export function map(place, summary, listing) {
  const legend = Object.entries(LEGEND).map(([kind, text]) => h(`span.key.${kind}`, null, text));
  const faults = Object.entries(summary.faults).map(([fault, nodes]) =>
    h("a.tag.warning", { href: link({ search: fault, page: null }) }, `${fault} on ${counted(nodes, "node")}`),
  );
  return [
    h(".heading", null, crumbs(place.domain), h(".legend", null, "Memory booked:", legend)),
    faults.length > 0 && h(".faults", null, faults),
    listing ? nodes(place, listing) : h(".domains", null, summary.domains.map(domainTile)),
  ];
}

const domainLink = (domain) => link({ domain, page: null });

function crumbs(domain) {
  const parts = domain === null ? [] : domain.split("/");
  const steps = parts.map((part, at) => [
    " / ",
    h("a", { href: domainLink(parts.slice(0, at + 1).join("/")) }, part || "(empty)"),
  ]);
  return h("h2.crumbs", null, h("a", { href: domainLink(null) }, "Cluster"), steps);
}

function domainTile({ name, usage, faults }) {
  const troubled = Object.keys(faults);
  return h(
    `a.domain.${heat(usage.usedMemory, usage.memory)}`,
    { href: domainLink(name), "data-key": name },
    h("h3", null, name.split("/").at(-1) || "(empty)", h("span", null, percent(usage.usedMemory, usage.memory))),
    bar(usage.usedMemory, usage.memory),
    h("p", null, `${counted(usage.nodes, "node")}, ${counted(usage.idleCards, "idle card")}`),
    troubled.map((fault) => h("span.tag.warning", null, fault)),
  );
}

function nodes(place, listing) {
  const byDomain = new Map();
  for (const node of listing.nodes) byDomain.set(node.domain, [...(byDomain.get(node.domain) ?? []), node]);
  const groups = [...byDomain].map(([domain, members]) =>
    h(
      ".group",
      null,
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
  return h(
    "a.node",
    { href: link({ node: selected ? null : node.name }), "aria-current": selected || null, "data-key": node.name },
    h("h4", { title: node.name }, node.name),
    h(".cells", null, node.cards.map(cell)),
    node.refusal ? h("span.tag.warning", null, node.refusal.split(":")[0]) : h("p", null, [...models].join(", ")),
  );
}

// A card fills from below, with one layer for each booking.
function cell(card) {
  const title = `Card ${card.index}: ${number(card.usedMemory)} of ${number(card.memory)} MiB, ${card.usedCores} cores`;
  return h(
    `span.cell.${card.closed ? "closed" : heat(card.usedMemory, card.memory)}`,
    { title: card.closed ? `${title}, ${card.closed}` : title },
    card.bookings.map((booking) => filled(`span.${booking.state}`, booking.memory, card.memory)),
  );
}

export function nodeDetail(name, node) {
  const heading = h(".heading", null, h("h2", null, name), h("a", { href: link({ node: null }) }, "Close"));
  if (node === null) return [heading, h("p.empty", null, "There is no such node.")];
  const lock = node.lock && `Locked for ${node.lock.holder ?? "an unnamed pod"} since ${node.lock.ageSeconds} s ago.`;
  return [
    heading,
    h("p.quiet", null, `${node.pods} of ${counted(node.podSlots, "pod slot")} taken. `, lock),
    node.waitingBinds > 0 && h("p.quiet", null, `${counted(node.waitingBinds, "bind")} in line for the lock.`),
    node.refusal && h("p.caution", null, node.refusal),
    node.cards.map(cardDetail),
  ];
}
