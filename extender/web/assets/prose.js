// The service's sentences, with their times in one form and their names as links.

import { h, moment } from "./dom.js";
import { nodeLink, podLink } from "./parts.js";
import { openLink } from "./place.js";

const PLAN = "cardledger plan";
// A command in backticks, a time, or a word that could be a name.
const PIECE = /(`[^`]+`|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ|\w(?:[\w./-]*\w)?)/;

// `told` has the nodes and pods that the text names.
export function prose(text, told) {
  const pieces = text.split(PIECE).map((piece, at) => (at % 2 ? marked(piece, told) : piece));
  // Neighbouring words stay one text node.
  return pieces.reduce((joined, piece) => {
    const isText = typeof piece === "string" && typeof joined.at(-1) === "string";
    joined.push(isText ? joined.pop() + piece : piece);
    return joined;
  }, []);
}

function marked(piece, told) {
  if (piece.startsWith("`")) {
    const code = h("code", null, piece.slice(1, -1));
    return code.textContent === PLAN ? h("a", { href: openLink("plan", "open") }, code) : code;
  }
  if (/^\d{4}-.*:\d\dZ$/.test(piece)) return moment(piece);
  if (told?.namedNodes.includes(piece)) return nodeLink(piece);
  return told?.namedPods.includes(piece) ? podLink(piece) : piece;
}
