// Pieces that several panels share.

import { bar, counted, h, number } from "./dom.js";
import { closeLink, here, link, openLink } from "./place.js";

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

// A pod that the reader may not see has no namespace, and words in place of its name.
export const podKey = (pod) => (pod.namespace ? `${pod.namespace}/${pod.pod}` : pod.pod);
export const isSought = (text, { search } = here()) => search !== "" && text.toLowerCase().includes(search.toLowerCase());

const detailLink = (detail, name, text = name) => h("a", { href: openLink(detail, name) }, isSought(text) ? h("mark", null, text) : text);
export const nodeLink = (name) => detailLink("node", name);
export const podLink = (key) => (key.includes("/") ? detailLink("pod", key) : h("span.quiet", null, key));
// A group is named `KIND/NAMESPACE/NAME`.
export const groupTitle = (name) => name.replace("/", " ");
export const groupLink = (pod) => detailLink("group", pod.group, pod.groupTitle ?? groupTitle(pod.group));

export const warning = (text) => text && h("span.tag.warning", null, text);
export const detailHeading = (title, ...tags) =>
  h(".heading", null, h("h2", null, title, tags), h("a.close", { href: closeLink() }, "Close"));
export const section = (title, ...content) => h(".part", { "data-key": [title].flat()[0] }, h("h3.section", null, title), content);
export const list = (title, items) => items.length > 0 && section(title, h("ul", null, items.map((item) => h("li", null, item))));

function gauge(name, used, whole, unit = "") {
  return h(".gauge", null, h("span", null, name), bar(used, whole), `${number(used)} / ${number(whole)}${unit}`);
}

function bookingRow(booking, place) {
  const held = booking.hold && h("span.tag", null, `held: ${booking.hold}`);
  const instances = booking.instances.map((each) => h("span.tag", null, `${each.profile} at slice ${each.start}`));
  const cells = [`${number(booking.memory)} MiB`, booking.cores ? `${booking.cores} cores` : "no core limit"];
  return h(
    "tr",
    { "data-key": booking.uid || place },
    h("td", null, podLink(podKey(booking)), instances, held),
    cells.map((text) => h("td.figure", null, text)),
  );
}

const STOCK_NOUNS = { card: "whole card", instance: "fixed MIG instance", replica: "replica" };

// On a stock node the kubelet picks the devices, so they have a number and no identity.
export const cardName = (card) => (card.resource ? counted(card.slots, STOCK_NOUNS[card.unit]) : `Card ${card.index}`);

function migRoom(card) {
  const room = Object.entries(card.room).filter(([, count]) => count > 0);
  const text = room.map(([profile, count]) => `${count} × ${profile}`).join(" or ");
  return card.slices > 0 && h("p.quiet", null, text ? `MIG, with room for ${text}.` : "MIG, with no room left.");
}

export function cardDetail(card) {
  return h(
    ".card-detail",
    { "data-key": card.uuid },
    h("h4", { title: card.resource ?? card.uuid }, cardName(card), h("span", null, card.model)),
    warning(card.closed),
    warning(card.overbooked && "booked past its size"),
    warning(card.strandedMemory > 0 && `${number(card.strandedMemory)} MiB stranded`),
    migRoom(card),
    gauge("Memory", card.usedMemory, card.memory, " MiB"),
    gauge("Cores", card.usedCores, card.cores),
    gauge("Slots", card.usedSlots, card.slots),
    card.bookings.length > 0 && h("table.bookings", null, card.bookings.map(bookingRow)),
  );
}
