// Pieces that several panels share.

import { bar, h, number } from "./dom.js";
import { link } from "./place.js";

export function pager(field, page, perPage, total) {
  const last = Math.max(0, Math.ceil(total / perPage) - 1);
  if (last === 0 && page === 0) return null;
  const step = (text, to, possible) =>
    h("a", possible ? { href: link({ [field]: to }), "data-key": text } : { "aria-disabled": true }, text);
  return h(
    "nav.pager",
    null,
    step("Previous", Math.min(last, page - 1), page > 0),
    `Page ${number(page + 1)} of ${number(last + 1)}`,
    step("Next", page + 1, page < last),
  );
}

export const nodeLink = (name) => h("a", { href: link({ node: name }) }, name);

function gauge(name, used, whole, unit = "") {
  return h(".gauge", null, h("span", null, name), bar(used, whole), `${number(used)} / ${number(whole)}${unit}`);
}

function bookingRow(booking) {
  const held = booking.hold && h("span.tag", null, `held: ${booking.hold}`);
  const cells = [`${number(booking.memory)} MiB`, booking.cores ? `${booking.cores} cores` : "no core limit"];
  return h(
    "tr",
    null,
    h("td", null, `${booking.namespace}/${booking.pod}`, held),
    cells.map((text) => h("td.figure", null, text)),
  );
}

export function cardDetail(card) {
  const stranded = card.strandedMemory > 0 && `${number(card.strandedMemory)} MiB stranded`;
  const warning = card.closed ?? stranded;
  return h(
    ".card-detail",
    null,
    h("h4", { title: card.uuid }, `Card ${card.index}`, h("span", null, card.model)),
    warning && h("span.tag.warning", null, warning),
    gauge("Memory", card.usedMemory, card.memory, " MiB"),
    gauge("Cores", card.usedCores, card.cores),
    gauge("Slots", card.usedSlots, card.slots),
    card.bookings.length > 0 && h("table.bookings", null, card.bookings.map(bookingRow)),
  );
}
