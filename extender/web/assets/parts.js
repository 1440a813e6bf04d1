// Pieces that several panels share.

import { bar, counted, h, lasting, moment, number } from "./dom.js";
import { closeLink, here, link, openLink, pageField } from "./place.js";

const NAMED_NODES = 4;

const lastPage = (perPage, total) => Math.max(0, Math.ceil(total / perPage) - 1);

// If so, the reader is taken to the last page in place of this one.
export function isPastTheEnd(field, page, perPage, total) {
  const last = lastPage(perPage, total);
  if (page > last && page === here()[field]) {
    history.replaceState(history.state, "", link({ [pageField(field)]: last || null }));
    dispatchEvent(new Event("redirect"));
  }
  return page > last;
}

export function pager(field, page, perPage, total) {
  const last = lastPage(perPage, total);
  if (last === 0) return null;
  const step = (text, to, possible) =>
    h("a", possible ? { href: link({ [pageField(field)]: to }), "data-key": text } : { "aria-disabled": true }, text);
  return h(
    "nav.pager",
    null,
    step("Previous", page - 1, page > 0),
    `Page ${number(page + 1)} of ${number(last + 1)}`,
    step("Next", page + 1, page < last),
  );
}

// A pod that the reader may not see has no namespace, and words in place of its name.
export const podKey = (pod) => (pod.namespace ? `${pod.namespace}/${pod.pod}` : pod.pod);
export const isSought = (text, { search } = here()) => search !== "" && text.toLowerCase().includes(search.toLowerCase());

const detailLink = (detail, name, text = name) => h("a", { href: openLink(detail, name) }, isSought(text) ? h("mark", null, text) : text);
export const nodeLink = (name) => detailLink("node", name);
export const nodeLinks = (names) => names.map((name, at) => [at > 0 && ", ", nodeLink(name)]);
export const podLink = (key) => (key.includes("/") ? detailLink("pod", key) : h("span.quiet", null, key));
// A group is named `KIND/NAMESPACE/NAME`.
export const groupTitle = (name) => name.replace("/", " ");
export const groupLink = (pod) => detailLink("group", pod.group, pod.groupTitle ?? groupTitle(pod.group));

export const warning = (text) => text && h("span.tag.warning", null, text);
export const detailHeading = (title, ...tags) =>
  h(".heading", null, h("h2", null, title, tags), h("a.close", { href: closeLink() }, "Close"));
export const section = (title, ...content) => h(".part", { "data-key": [title].flat()[0] }, h("h3.section", null, title), content);
export const list = (title, items) => items.length > 0 && section(title, h("ul", null, items.map((item) => h("li", null, item))));

export function reservation(turn) {
  if (!turn?.reservedOn.length) return null;
  const { reservedOn, expectedStart } = turn;
  const more = reservedOn.length > NAMED_NODES ? ` and ${number(reservedOn.length - NAMED_NODES)} more` : "";
  const start = expectedStart ? ["free by ", moment(expectedStart)] : "no deadline tells when they are free";
  return h("p.reserved", null, "Cards are reserved on ", nodeLinks(reservedOn.slice(0, NAMED_NODES)), `${more}; `, start, ".");
}

function gauge(name, used, whole, unit = "") {
  return h(".gauge", null, h("span", null, name), bar(used, whole), `${number(used)} / ${number(whole)}${unit}`);
}

const shareOf = (booking) => [`${number(booking.memory)} MiB`, booking.cores ? `${booking.cores} cores` : "no core limit"];

function bookingRow(booking, place, cells) {
  const held = booking.hold && h("span.tag", null, `held: ${booking.hold}`);
  const idle = booking.idleSeconds != null && h("span.tag", null, `idle for ${lasting(booking.idleSeconds)}`);
  const instances = booking.instances.map((each) => h("span.tag", null, `${each.profile} at slice ${each.start}`));
  return h(
    "tr",
    { "data-key": booking.uid || place },
    h("td", null, podLink(podKey(booking)), instances, held, idle),
    cells.map((text) => h("td.figure", null, text)),
  );
}

const STOCK_NOUNS = { card: "whole card", instance: "fixed MIG instance", replica: "replica" };

// On a stock node the kubelet picks the devices, so only those of each resource together can be told of.
export function stockPools(cards) {
  const sum = (items, field) => items.reduce((total, each) => total + each[field], 0);
  return [...Map.groupBy(cards.filter((card) => card.resource), (card) => card.resource).values()].map((alike) => {
    const byPod = Map.groupBy(alike.flatMap((card) => card.bookings), (booking, at) => booking.uid || at);
    return {
      ...alike[0],
      noun: STOCK_NOUNS[alike[0].unit],
      slots: sum(alike, "slots"),
      usedSlots: sum(alike, "usedSlots"),
      overbooked: alike.some((card) => card.overbooked),
      bookings: [...byPod.values()].map((own) => ({ ...own[0], slots: sum(own, "slots") })),
    };
  });
}

function poolDetail(pool) {
  const rows = pool.bookings.map((each, place) => bookingRow(each, place, [counted(each.slots, pool.noun)]));
  return h(
    ".card-detail",
    { "data-key": pool.resource },
    h("h4", { title: pool.resource }, counted(pool.slots, pool.noun), h("span", null, pool.model)),
    warning(pool.overbooked && "over-booked"),
    h("p.quiet", null, "The kubelet chooses which pod gets which."),
    gauge("Taken", pool.usedSlots, pool.slots),
    rows.length > 0 && h("table.bookings", null, rows),
  );
}

export const cardDetails = (cards) => [cards.filter((card) => !card.resource).map(cardDetail), stockPools(cards).map(poolDetail)];

function migRoom(card) {
  const room = Object.entries(card.room).filter(([, count]) => count > 0);
  const text = room.map(([profile, count]) => `${count} × ${profile}`).join(" or ");
  return card.slices > 0 && h("p.quiet", null, text ? `MIG, with room for ${text}.` : "MIG, with no room left.");
}

function cardDetail(card) {
  return h(
    ".card-detail",
    { "data-key": card.uuid },
    h("h4", { title: card.uuid }, `Card ${card.index}`, h("span", null, card.model)),
    warning(card.closed),
    warning(card.overbooked && "over-booked"),
    warning(card.strandedMemory > 0 && `${number(card.strandedMemory)} MiB stranded`),
    migRoom(card),
    gauge("Memory", card.usedMemory, card.memory, " MiB"),
    gauge("Cores", card.usedCores, card.cores),
    gauge("Slots", card.usedSlots, card.slots),
    card.bookings.length > 0 && h("table.bookings", null, card.bookings.map((each, place) => bookingRow(each, place, shareOf(each)))),
  );
}
