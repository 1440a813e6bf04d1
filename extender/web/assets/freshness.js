// Says, always in view, when what the page shows may be out of date.

import { abandonReads, probe } from "./api.js";
import { draw } from "./dom.js";

const PROBE_MS = 2000;
const OLD_SECONDS = 8;

// What the last probe and the last refresh found wrong.
let probed = null;
let refreshed = null;
let readAt = Date.now();

export function noteRefresh(problem) {
  refreshed = problem;
  if (problem === null) readAt = Date.now();
  mark();
}

// `onRecovery` is to refresh the page, which is what takes the mark away.
export async function watchFreshness(onRecovery) {
  setInterval(mark, 1000);
  for (;;) {
    await new Promise((resume) => setTimeout(resume, PROBE_MS));
    if (document.hidden) continue;
    const before = probed;
    probed = await probe();
    refreshed = probed ?? refreshed;
    // A read may hang through a failover, and its panel is then to say so.
    if (probed && !before) abandonReads();
    if (before && !probed) onRecovery();
    mark();
  }
}

function mark() {
  const problem = probed ?? refreshed;
  const seconds = Math.floor((Date.now() - readAt) / 1000);
  draw("problem", problem && `${problem}. What is shown may be out of date.`);
  draw("age", seconds > OLD_SECONDS && `read ${seconds} s ago`);
}
