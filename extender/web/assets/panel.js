// A panel shows what its address names, its own wait for that, or its own failure; never an earlier subject.
//
// A panel has an `id`; `subject(place)`, which is null while it is closed; `heading(subject, answer)`;
// `read(subject)`, which gets the answer; and `body(answer, place)`.

import { h } from "./dom.js";

// By id: the subject and the answer that were last read.
const known = new Map();

// Draws at once, and again when the answer has come. Returns a function that draws anew.
export async function showPanel(panel, { place, show, isCurrent }) {
  const subject = panel.subject(place);
  if (known.get(panel.id)?.subject !== subject) known.set(panel.id, { subject });
  const state = known.get(panel.id);
  const redraw = () => show(panel.id, subject !== null && content(panel, state, place));
  redraw();
  if (subject === null) return redraw;
  const outcome = await panel.read(subject).then(
    (answer) => ({ answer, problem: null }),
    (error) => ({ problem: error.message }),
  );
  if (isCurrent()) Object.assign(state, outcome);
  redraw();
  return redraw;
}

function content(panel, { subject, answer, problem }, place) {
  const isRead = answer !== undefined;
  return [
    panel.heading(subject, answer),
    problem && h("p.caution", null, `${problem}. ${isRead ? "This is as it was last read." : "It is tried again by itself."}`),
    isRead ? panel.body(answer, place) : !problem && h("p.empty", null, "Working it out…"),
  ];
}
