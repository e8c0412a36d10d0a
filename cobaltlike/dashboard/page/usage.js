// The node hours of any period, as `cobaltlike usage` adds them up.

import { h } from "./dom.js";
import { jobs, nodes, now } from "./model.js";
import { card, choice, empty, heading, table, tile } from "./parts.js";
import { answered, ask, command, field, fullMoment, legend, meter, zone } from "./reports.js";
import { waitOf } from "./wait.js";
import { capital, clock, counted, day, duration, number } from "./words.js";

const REFRESH_S = 30;
const LISTED = 100;
const LABELS = 5;
const MOST_COLUMNS = 240;
const SPANS = [["24h", "24 hours"], ["7d", "7 days"], ["30d", "30 days"], ["365d", "Year"], ["dates", "Dates"]];
const GROUPS = ["user", "project", "queue", "node"];
const PARTS = [["run", "running"], ["build", "building"], ["again", "requeued"]];

const view = { span: "30d", first: null, last: null, by: "user", listsAll: false, shown: null };

const two = (value) => String(value).padStart(2, "0");
const isoDay = (date) => `${String(date.getFullYear()).padStart(4, "0")}-${two(date.getMonth() + 1)}-${two(date.getDate())}`;
const hours = (value) => value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const rounded = (value) => (value > 0 && value < 0.01 ? "<0.01" : value.toLocaleString("en", { maximumSignificantDigits: 3 }));
const partsOf = (row) => PARTS.map(([kind, name]) => [kind, row[`${name}_hours`]]);

// For each kind of period: the start of the one that is so many after a date's, its name in a reply, and its label.
const PERIODS = {
  hour: {
    after: (d, count) => new Date(d.getFullYear(), d.getMonth(), d.getDate(), d.getHours() + count),
    name: (d) => `${isoDay(d)} ${two(d.getHours())}:00`,
    label: (d) => `${day(d / 1000)}, ${clock(d / 1000)}`,
  },
  day: { after: (d, count) => new Date(d.getFullYear(), d.getMonth(), d.getDate() + count), name: isoDay, label: (d) => day(d / 1000) },
  month: {
    after: (d, count) => new Date(d.getFullYear(), d.getMonth() + count),
    name: (d) => isoDay(d).slice(0, 7),
    label: (d) => d.toLocaleDateString("en", { month: "short", year: "numeric" }),
  },
};

export function usageView(key, redraw) {
  const period = view.span === "dates" ? chosenDates() : { since: view.span };
  const flags = Object.entries({ by: view.by, ...period }).map(([name, value]) => `--${name} ${value}`);
  const { value, error } = ask("usage", { ...period, by: view.by, zone }, REFRESH_S, redraw);
  view.shown = value ?? view.shown; // The last figures stay, faded, until the next ones come.
  return [
    heading("Usage", view.span === "dates" && dateFields(redraw), choice("Period", SPANS, view.span, (span) => { view.span = span; })),
    answered({ value: view.shown, error }, (usage) => h("div.stack", { "aria-busy": String(!value) },
      tiles(usage),
      usage.rows.length > 0 && card("Nodes in use", chart(usage)),
      h("section.card",
        h("div.heading", h("h2", "Node hours"),
          choice("Added up by", GROUPS.map((by) => [by, capital(by)]), view.by, (by) => Object.assign(view, { by, listsAll: false }))),
        usage.rows.length ? groups(usage) : empty("No job had nodes in this time", "Choose a longer one, or submit a job."),
        h("p.note", extent(usage)),
        command(`cobaltlike usage ${flags.join(" ")}`)))),
  ];
}

// The last day counts whole.
function chosenDates() {
  const today = new Date(now() * 1000);
  view.first ??= isoDay(PERIODS.month.after(today, 0));
  view.last ??= isoDay(today);
  return { since: view.first, until: isoDay(PERIODS.day.after(new Date(`${view.last}T12:00`), 1)) };
}

function dateFields(redraw) {
  const input = (name) => h("input", { type: "date", min: "1971-01-01", value: view[name], onchange: ({ target }) => {
    if (target.value && target.validity.valid) view[name] = target.value;
    redraw();
  } });
  return h("div.dates", field("From", input("first")), field("To", input("last")));
}

function extent({ since, until, total }) {
  const dropped = total.kept_since > since && ` Jobs that ended before ${fullMoment(total.kept_since)} are no longer kept, nor counted.`;
  return [`From ${fullMoment(since)} to ${fullMoment(until)}. Leased hosts count as nodes.`, dropped];
}

function tiles({ since, until, total }) {
  const begun = jobs().placed.filter(({ intervals }) => intervals.some((one) => one.nodes.length && since <= one.placed && one.placed <= until));
  const waits = begun.map((job) => waitOf(job).queued).sort((a, b) => a - b);
  return h("div.tiles",
    tile("Node hours", total.node_hours < 1000 ? hours(total.node_hours) : number(Math.round(total.node_hours)), `by ${counted(total.jobs, "job")}`),
    tile("Nodes in use", rounded((3600 * total.node_hours) / (until - since)), "on average"),
    tile("Running", total.node_hours ? `${Math.round((100 * total.running_hours) / total.node_hours)}%` : "–", "of the node hours"),
    tile("Median wait", waits.length ? duration(waits[waits.length >> 1]) : "–", `of ${counted(waits.length, "recent job")}`));
}

// Each column has the average number of nodes in one period, as far as that lies within the whole.
function columnsOf({ since, until, period, series }) {
  const { after, name, label } = PERIODS[period], rows = new Map(series.map((row) => [row[period], row]));
  const columns = [];
  for (let start = after(new Date(since * 1000), 0); start / 1000 < until; start = after(start, 1)) {
    const length = (Math.min(after(start, 1) / 1000, until) - Math.max(start / 1000, since)) / 3600, row = rows.get(name(start));
    columns.push({ label: label(start), nodes: (row?.node_hours ?? 0) / length, parts: row ? partsOf(row).map(([kind, amount]) => [kind, amount / length]) : [] });
  }
  return columns.slice(-MOST_COLUMNS);
}

function chart(usage) {
  const columns = columnsOf(usage), step = Math.ceil(columns.length / LABELS);
  const top = Math.max(1, nodes().length, ...columns.map((one) => Math.ceil(one.nodes - 0.001)));
  const column = (one) => h("div", { title: `${one.label}: ${rounded(one.nodes)} on average` },
    one.parts.toReversed().map(([kind, amount]) => h(`i.${kind}`, { style: `height:${(100 * amount) / top}%` })));
  const label = (one, index) => index % step === step >> 1 && h("span", { style: `left:${(100 * (index + 0.5)) / columns.length}%` }, one.label);
  return [
    h(columns.length > 60 ? "div.chart.fine" : "div.chart", { role: "img", "aria-label": `The average number of nodes in use in each ${usage.period}` },
      h("div.scale", [top, top / 2, 0].map((count) => h("span", number(count)))),
      h("div.columns", columns.map(column)),
      h("div.axis", columns.map(label))),
    legend(PARTS),
  ];
}

function groups({ by, rows, total }) {
  const sorted = rows.toSorted((a, b) => b.node_hours - a.node_hours), shown = view.listsAll ? sorted : sorted.slice(0, LISTED);
  const columns = [[capital(by), "lead"], ["Node hours", "number"], ["Jobs", "number"], ...PARTS.map(([, name]) => [capital(name), "number"]), ["", "wide"]];
  const figures = (row) => [h("b", hours(row.node_hours)), number(row.jobs), ...partsOf(row).map(([, amount]) => hours(amount))];
  const line = (row) => [row[by] ?? "(none)", ...figures(row), meter(partsOf(row), sorted[0].node_hours)];
  return [
    table(columns, [...shown.map(line), [h("b", "Total"), ...figures(total), null]]),
    shown.length < rows.length && h("button.more", { onclick: () => { view.listsAll = true; } }, `Show all ${number(rows.length)}`),
  ];
}
