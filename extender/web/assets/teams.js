// The page of teams: use against guarantee and cap, card-hours by day, idle cards and recent evictions.

import { read } from "./api.js";
import { age, counted, filled, h, lasting, number } from "./dom.js";
import { showPanel } from "./panel.js";
import { nodeLink, podKey, podLink } from "./parts.js";

const DAYS = 30;
const DAY_MS = 86400000;
// As many as the style sheet has colours for. The rest share one more.
const CHARTED_TEAMS = 6;
const LISTED = 20;

const TEAMS = {
  id: "teams",
  subject: (place) => place.teams,
  heading: () => null,
  read: () =>
    Promise.all([read(["teams"]), read(["usage"], { since: `${DAYS - 1}d`, by: "day,team" }), read(["evictions"], { limit: LISTED })]),
  body: page,
};

export function showTeams(context) {
  const [current, other] = context.place.teams ? ["to-teams", "to-cards"] : ["to-cards", "to-teams"];
  document.getElementById(current).setAttribute("aria-current", "page");
  document.getElementById(other).removeAttribute("aria-current");
  return showPanel(TEAMS, context);
}

function page([told, usage, history], { search }) {
  const sought = (team) => [team.name, ...team.namespaces].join(" ").toLowerCase().includes(search.toLowerCase());
  return [
    panel("Teams", legend({ owned: "Within a guarantee", borrowed: "Borrowed", guarantee: "Guarantee", cap: "Cap" }), [
      told.problems.map((text) => h("p.caution", null, `Warning: ${text}.`)),
      orElse(told.teams.filter(sought).map(team), search ? "No team matches." : "No team uses or waits for a card."),
    ]),
    chart(usage),
    panel("Idle cards", null, told.idle ? idle(told.idle) : h("p.empty", null, `Not known: ${told.idleUnknown}.`)),
    panel("Recent evictions", null, orElse(history.evictions.map(eviction), "No pod has been evicted.")),
  ];
}

const panel = (title, aside, content) => h(".panel", { "data-key": title }, h(".heading", null, h("h2", null, title), aside), content);
const orElse = (items, text) => (items.length ? items : h("p.empty", null, text));
const legend = (keys) => h(".legend", null, Object.entries(keys).map(([style, text]) => h("span", null, h(`span.key.${style}`), text)));

function team(told) {
  const facts = [
    `weight ${number(told.weight)}`,
    told.guaranteedMemory && `${number(told.guaranteedMemory)} MiB guaranteed`,
    told.idle > 0 && `${counted(told.idle, "card")} idle`,
    told.namespaces.join() !== told.name && told.namespaces.join(", "),
  ];
  const [kind, name] = told.next?.split(" ") ?? [];
  const next = name?.includes("/") ? [`${kind} `, podLink(name)] : told.next;
  const scale = Math.max(...told.models.flatMap((each) => [each.used, each.guarantee ?? 0, each.cap ?? 0]));
  return h(
    "article.team",
    { "data-key": told.name },
    h(".heading", null, h("h3", null, told.name), h("span.quiet", null, facts.filter(Boolean).join(" · "))),
    told.models.map((each) => model(each, scale)),
    told.next && h("p.quiet", null, `${counted(told.waitingJobs, "job")} waiting. Next is `, next, `, number ${number(told.place)} in the queue.`),
  );
}

function model(use, scale) {
  const mark = (name) => use[name] !== null && filled(`span.mark.${name}`, use[name], scale);
  const figures = [
    `${number(use.used)} used`,
    use.guarantee !== null && `${number(use.guarantee)} guaranteed`,
    use.cap !== null && `cap ${number(use.cap)}`,
    use.waiting > 0 && `${number(use.waiting)} waiting`,
  ];
  const parts = [filled("span.owned", use.used - use.borrowed, scale), filled("span.borrowed", use.borrowed, scale)];
  return h(
    ".model",
    { "data-key": use.model },
    h("span", null, use.model),
    h(".meter", { role: "img", "aria-label": `${number(use.borrowed)} borrowed` }, parts, mark("guarantee"), mark("cap")),
    h("span.quiet", null, figures.filter(Boolean).join(", ")),
  );
}

const hoursOf = (rows) => rows.reduce((sum, row) => sum + row.cardHours, 0);
const hours = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 100 ? 2 : 0 });

function chart(usage) {
  const title = "Card-hours by day";
  const note = usage.note && h("p.quiet", null, usage.note);
  if (!usage.rows.length) return panel(title, null, [h("p.empty", null, "None have been counted yet."), note]);
  const byTeam = [...Map.groupBy(usage.rows, (row) => row.team)].sort((a, b) => hoursOf(b[1]) - hoursOf(a[1]));
  const named = byTeam.slice(0, CHARTED_TEAMS).map(([name]) => name).sort();
  const series = [...named, ...(byTeam.length > named.length ? ["others"] : [])];
  const seriesOf = (row) => (named.includes(row.team) ? named.indexOf(row.team) : named.length);
  const byDay = Map.groupBy(usage.rows, (row) => row.day);
  const top = Math.max(...[...byDay.values()].map(hoursOf));
  const days = Array.from({ length: DAYS }, (_, at) => new Date(Date.parse(usage.since) + at * DAY_MS).toISOString().slice(0, 10));
  const column = (day) => {
    const parts = [...Map.groupBy(byDay.get(day) ?? [], seriesOf)].sort((a, b) => a[0] - b[0]);
    const text = `${day}: ${parts.map(([at, rows]) => `${series[at]} ${hours(hoursOf(rows))}`).join(", ") || "none"}`;
    return h(".day", { "data-key": day, role: "img", title: text, "aria-label": text }, parts.map(([at, rows]) => filled(`span.series-${at}`, hoursOf(rows), top)));
  };
  return panel(title, legend(Object.fromEntries(series.map((name, at) => [`series-${at}`, name]))), [
    h("p.quiet.peak", null, hours(top)),
    h(".days", null, days.map(column)),
    h(".heading.quiet", null, h("span", null, usage.since), h("span", null, `${usage.until}, UTC`)),
    note,
  ]);
}

function idle(pods) {
  const row = (pod) =>
    h(
      "tr",
      { "data-key": podKey(pod) },
      h("td", null, podLink(podKey(pod))),
      h("td", null, pod.team),
      h("td", null, nodeLink(pod.node)),
      h("td.figure", null, counted(pod.cards, "card")),
      h("td.figure", null, `for ${lasting(pod.seconds)}`),
    );
  if (!pods.length) return h("p.empty", null, "No pod holds its cards idle.");
  return [h("table", null, pods.slice(0, LISTED).map(row)), pods.length > LISTED && h("p.quiet", null, `and ${number(pods.length - LISTED)} more`)];
}

const eviction = (each) =>
  h(
    "article.pod",
    { "data-key": `${each.time} ${each.namespace} ${each.pods[0]}` },
    h(".heading", null, h("h3", null, podLink(`${each.namespace}/${each.pods[0]}`), h("span.tag", null, each.rule)), h("span.quiet", null, `${age(Date.parse(each.time))} ago`)),
    h("p.quiet", null, each.text),
  );
