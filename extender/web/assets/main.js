// Keeps the page in step with its address and with the service.

import { read } from "./api.js";
import { NODES_PER_PAGE, map, nodeDetail, totals } from "./cards.js";
import { draw, h } from "./dom.js";
import { here, link } from "./place.js";
import { shadow } from "./shadow.js";
import { PODS_PER_PAGE, podKey, waiting } from "./waiting.js";

const REFRESH_MS = 5000;
// An open page keeps the service busy for at most one part in this many, however large the cluster.
const REST_FACTOR = 20;
const TYPING_MS = 250;

const search = document.getElementById("search");
let explanations = new Map();
let round = 0;
let timer;

// `moved`: the reader followed a link, so what is known already need not be worked out again.
async function refresh({ moved = false } = {}) {
  clearTimeout(timer);
  const mine = ++round;
  const started = performance.now();
  // Draws only while no later round has begun, and says whether that is so.
  const show = (id, facts, build) => {
    if (mine === round) draw(id, [location.hash, facts], build);
    return mine === round;
  };
  try {
    const place = here();
    await Promise.all([showCards(place, show), showNode(place, show)]);
    await showWaiting(place, show, moved);
  } catch (error) {
    show("problem", error.message, () => `${error.message}. What is shown may be out of date.`);
  }
  if (mine !== round) return;
  const rest = Math.min(60000, Math.max(REFRESH_MS, REST_FACTOR * (performance.now() - started)));
  timer = setTimeout(() => document.hidden || refresh(), rest);
}

async function showCards(place, show) {
  const summary = await read(["summary"], { domain: place.domain });
  if (summary === null) throw new Error("This address does not lead to cardledger's API");
  const byDomain = !place.search && summary.usage.nodes > NODES_PER_PAGE && summary.domains.length > 0;
  const paging = { offset: place.page * NODES_PER_PAGE, limit: NODES_PER_PAGE };
  const query = { domain: place.domain, search: place.search, gpuOnly: true, ...paging };
  const listing = byDomain ? null : await read(["nodes"], query);
  const report = summary.role === "shadow" ? await read(["shadow"]) : null;
  show("problem", summary.stale, () => summary.stale);
  show("identity", [summary.scheduler, summary.role], () => [
    `schedulerName: ${summary.scheduler}`,
    h("span.tag", null, summary.role),
  ]);
  show("totals", summary, () => totals(summary));
  show("cards", [summary, listing], () => map(place, summary, listing));
  show("shadow", report, () => report && shadow(report));
}

async function showNode(place, show) {
  const node = place.node ? await read(["nodes", place.node]) : null;
  show("node", node, () => (place.node ? nodeDetail(place.node, node) : null));
}

async function showWaiting(place, show, moved) {
  const paging = { offset: place.podPage * PODS_PER_PAGE, limit: PODS_PER_PAGE };
  const listing = await read(["waiting"], { search: place.search, ...paging });
  const listed = new Set(listing.pods.map(podKey));
  explanations = new Map([...explanations].filter(([key]) => listed.has(key)));
  const minute = Math.floor(Date.now() / 60000);
  const redraw = () =>
    show("waiting", [listing, [...explanations], minute], () => waiting(place, listing, explanations));
  // One at a time: each tries the pod on every node.
  for (const pod of listing.pods) {
    if (!redraw()) return;
    if (moved && explanations.has(podKey(pod))) continue;
    explanations.set(podKey(pod), await read(["explain", pod.namespace, pod.pod]));
  }
  redraw();
}

let typing;
search.addEventListener("input", () => {
  clearTimeout(typing);
  const go = () => location.replace(link({ search: search.value.trim() || null, page: null, podPage: null }));
  typing = setTimeout(go, TYPING_MS);
});
let selected = here().node;
addEventListener("hashchange", () => {
  const place = here();
  if (search.value.trim() !== place.search) search.value = place.search;
  if (place.node !== selected) document.querySelector("aside").scrollTop = 0;
  selected = place.node;
  refresh({ moved: true });
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
search.value = here().search;
refresh();
