// Keeps the page in step with its address and with the service.

import { abandonReads, read } from "./api.js";
import { showCards } from "./cards.js";
import { showGroup, showNode, showPod } from "./details.js";
import { draw } from "./dom.js";
import { noteRefresh, watchFreshness } from "./freshness.js";
import { arrive, watchNavigation } from "./navigation.js";
import { here } from "./place.js";
import { showPlan } from "./plan.js";
import { showShadow } from "./shadow.js";
import { explainWaiting, showWaiting } from "./waiting.js";

const REFRESH_MS = 4000;
// An open page keeps the service busy for at most one part in this many, however large the cluster.
const REST_FACTOR = 20;
// Each reads what it needs, and calls `show` with the id of its section in index.html and what to put there.
const PANELS = [showCards, showNode, showPod, showGroup, showPlan, showWaiting, showShadow];

let round = 0;
let timer;

// `moved`: the reader followed a link, so what is known already need not be worked out again.
async function refresh({ moved = false } = {}) {
  clearTimeout(timer);
  abandonReads();
  const [mine, started, place] = [++round, performance.now(), here()];
  // Draws only while no later round has begun, and says whether that is so.
  const show = (id, content) => {
    if (mine === round) draw(id, content);
    return mine === round;
  };
  let rest = REFRESH_MS;
  try {
    const summary = await read(["summary"], { domain: place.search ? null : place.domain });
    if (summary === null) throw new Error("This address does not lead to cardledger's API");
    await Promise.all(PANELS.map((panel) => panel({ place, summary, show })));
    if (mine !== round) return;
    noteRefresh(summary.stale);
    arrive();
    await explainWaiting({ place, show }, moved);
    rest = Math.min(60000, Math.max(rest, REST_FACTOR * (performance.now() - started)));
  } catch (error) {
    if (mine === round) noteRefresh(error.message);
  }
  if (mine === round) timer = setTimeout(() => document.hidden || refresh(), rest);
}

watchNavigation(() => refresh({ moved: true }));
watchFreshness(refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
