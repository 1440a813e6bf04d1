// A node's tile on the map, and the legend of its marks.

import { counted, filled, h, heat, number } from "./dom.js";
import { isSought, podKey, podLink, stockPools, warning } from "./parts.js";
import { openLink } from "./place.js";

const MOST_FOUND = 3;
const MOST_DOTS = 32;
const LEGEND = {
  idle: "idle",
  light: "under 60% of memory",
  busy: "under 90%",
  full: "90% or more",
  overbooked: "over-booked",
  held: "held for a pod",
  closed: "card closed",
  shut: "node closed",
  sliced: "MIG slices",
  dot: "stock device",
  sought: "found",
};

export const legend = () => h(".legend", null, Object.entries(LEGEND).map(([mark, text]) => h("span", null, h(`i.key.${mark}`), text)));

export function nodeTile(node, selected) {
  const models = new Set(node.cards.map((card) => card.model.replace(/^NVIDIA[- ](NVIDIA )?/, "")));
  const warnings = [
    node.cordoned && "cordoned",
    node.unreachable && "unreachable",
    node.refusal?.split(":")[0],
    node.cards.some((card) => card.overbooked) && "over-booked",
  ].filter(Boolean);
  const pods = new Set([...node.cards.flatMap((card) => card.bookings.map(podKey)), ...node.unrecorded]);
  const found = [...pods].filter((key) => isSought(key));
  const pools = stockPools(node.cards);
  const kind = pools.length ? "stock" : node.cards.some((card) => card.slices > 0) ? "MIG" : node.cards.length > 0 && "shared";
  return h(
    node.cordoned || node.unreachable || node.refusal ? ".node.shut" : ".node",
    { "aria-current": selected || null, "data-key": node.name },
    h("h4", null, h("a", { href: openLink("node", node.name) }, node.name)),
    pools.length ? pools.map(devices) : h(".cells", { role: "img", "aria-label": node.cards.map(describe).join("; ") }, node.cards.map(cell)),
    h("p", null, kind && [h("b.kind", null, kind), " "], [...models].join(", ")),
    warnings.map(warning),
    found.slice(0, MOST_FOUND).map((key) => h("p.found", null, podLink(key))),
    found.length > MOST_FOUND && h("p", null, `and ${number(found.length - MOST_FOUND)} more`),
  );
}

function describe(card) {
  const use = `Card ${card.index}: ${number(card.usedMemory)} of ${number(card.memory)} MiB, ${card.usedCores} cores`;
  return card.closed ? `${use}, ${card.closed}` : use;
}

const layer = (booking) => `span.${booking.state}${isSought(podKey(booking)) ? ".sought" : ""}`;

// A shared card fills from below, with one layer for each booking. A MIG card has each instance on its slices.
function cell(card) {
  const mark = card.closed ? "closed" : card.overbooked ? "overbooked" : heat(card.usedMemory, card.memory);
  const isSliced = card.slices > 0 && card.bookings.every((booking) => booking.instances.length > 0);
  if (!isSliced) return h(`span.cell.${mark}`, { title: describe(card) }, card.bookings.map((each) => filled(layer(each), each.memory, card.memory)));
  const onSlices = (element, start, size) => {
    element.style.gridRow = `${card.slices - start - size + 1} / span ${size}`;
    return element;
  };
  const slices = Array.from({ length: card.slices }, (_, at) => onSlices(h("i"), at, 1));
  const instances = card.bookings.flatMap((booking) => booking.instances.map((each) => onSlices(h(layer(booking)), each.start, each.size)));
  return h(`span.cell.sliced.${mark}`, { title: describe(card) }, slices, instances);
}

// Only their number is known, and not which pod has which.
function devices(pool) {
  const taken = pool.bookings.flatMap((booking) => Array(Math.min(booking.slots, MOST_DOTS)).fill(booking.state));
  const dots = Array.from({ length: pool.slots }, (_, at) => h(`i.dot.${taken[at] ?? "free"}`));
  return h(
    `.devices.${pool.overbooked ? "overbooked" : heat(pool.usedSlots, pool.slots)}`,
    { "data-key": pool.resource },
    pool.slots <= MOST_DOTS && h("span", { "aria-hidden": true }, dots),
    h("p", null, `${number(pool.usedSlots)} of ${counted(pool.slots, pool.noun)} taken`),
  );
}
