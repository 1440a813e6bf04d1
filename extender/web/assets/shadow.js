// A shadow's comparison with the scheduler that really places the pods.

import { read } from "./api.js";
import { age, bar, counted, h, number } from "./dom.js";
import { podLink } from "./parts.js";

const FINDINGS = {
  agreed: "Agreed",
  tie: "Tie",
  differentNode: "Another node",
  differentCards: "Other cards",
  differentAmounts: "Other amounts",
  wouldRefuse: "Would refuse",
  couldPlace: "Could place",
  wouldPreempt: "Would preempt",
};
const MOST_SHOWN = 50;

function outcome({ node, cards, refusal }, victims = []) {
  if (node == null) return h("td.quiet", null, refusal ?? "not placed");
  const shares = cards.map((each) => {
    const memory = each.memory === null ? "unlimited" : number(each.memory);
    return h("p.quiet", null, `${each.card}: ${memory} MiB, ${each.cores} cores`);
  });
  return h("td", null, node, shares, victims.length > 0 && h("p.quiet", null, `after evicting ${victims.join(", ")}`));
}

export async function showShadow({ summary, show }) {
  show("shadow", summary.role === "shadow" && shadow(await read(["shadow"])));
}

function shadow(report) {
  const name = (finding) => FINDINGS[finding] ?? finding;
  const findings = Object.entries(report.findings).map(([finding, count]) =>
    h(".finding", null, h("strong", null, number(count)), name(finding), bar(count, report.compared)),
  );
  const titles = ["Pod", "Finding", "What happened", "What cardledger would do"];
  const rows = report.differences
    .slice(0, MOST_SHOWN)
    .map((each) =>
      h("tr", { "data-key": each.pod }, h("td", null, podLink(each.pod)), h("td", null, name(each.finding)), outcome(each.actual), outcome(each.shadow, each.victims)),
    );
  const extent = `${counted(report.compared, "pod")} compared in ${age(report.since * 1000)}`;
  return [
    h(".heading", null, h("h2", null, "Shadow"), h("span.quiet", null, extent)),
    h(".findings", null, findings),
    rows.length > 0 && h("table", null, h("tr", null, titles.map((title) => h("th", null, title))), rows),
  ];
}
