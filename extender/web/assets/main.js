// Keeps the page in step with its address and with the service.

import { abandonReads, read } from "./api.js";
import { awaitCards, showCards } from "./cards.js";
import { GROUP, NODE, POD } from "./details.js";
import { draw } from "./dom.js";
import { noteRefresh, watchFreshness } from "./freshness.js";
import { arriveAtDetails, arriveAtMap, restoreScroll, watchNavigation } from "./navigation.js";
import { showPanel } from "./panel.js";
import { here, titleOf } from "./place.js";
import { PLAN } from "./plan.js";
import { showShadow } from "./shadow.js";
import { showTeams } from "./teams.js";
import { showWaiting } from "./waiting.js";

const REFRESH_MS = 4000;
// Each part of an open page keeps the service busy for at most one part in this many, however large the cluster.
const REST_FACTOR = 20;
// Each reads what it needs, and calls `show` with the id of its section in index.html and what to put there.
const PANELS = [showCards, showShadow];
// What a link can open beside the map. See panel.js.
const DETAILS = [NODE, POD, GROUP, PLAN];

let round = 0;

// `moved`: the reader followed a link, so what is known already need not be worked out again.
function refresh({ moved = false } = {}) {
  abandonReads();
  const [mine, place] = [++round, here()];
  const isCurrent = () => mine === round;
  // Draws only while no later round has begun, and says whether that is so.
  const show = (id, content) => {
    if (isCurrent()) draw(id, content);
    return isCurrent();
  };
  document.title = titleOf(place);
  // Each part keeps its own time, so that a slow or failed answer holds up no other.
  const parts = [showOverview, showTeams, showWaiting, showDetails].map(async (part) => {
    const step = async (isFirst) => {
      const started = performance.now();
      await part({ place, show, isCurrent, moved: moved && isFirst });
      const rest = Math.min(60000, Math.max(REFRESH_MS, REST_FACTOR * (performance.now() - started)));
      setTimeout(() => isCurrent() && !document.hidden && step(false), rest);
    };
    await step(true);
    if (isCurrent()) restoreScroll({ isLast: false });
  });
  arriveAtDetails();
  Promise.all(parts).then(() => isCurrent() && restoreScroll({ isLast: true }));
}

async function showOverview({ place, show, isCurrent }) {
  const fail = awaitCards(place, show);
  try {
    const summary = await read(["summary"], { domain: place.search ? null : place.domain });
    if (summary === null) throw new Error("This address does not lead to cardledger's API");
    await Promise.all(PANELS.map((panel) => panel({ place, summary, show })));
    if (isCurrent()) noteRefresh(summary.stale);
  } catch (error) {
    if (!isCurrent()) return;
    fail(error.message);
    noteRefresh(error.message);
  }
  if (isCurrent()) arriveAtMap();
}

function showDetails(context) {
  return Promise.all(DETAILS.map((panel) => showPanel(panel, context)));
}

watchNavigation(() => refresh({ moved: true }));
watchFreshness(refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
