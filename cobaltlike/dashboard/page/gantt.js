// Nodes against time: what ran, what runs, what is planned, and what is reserved.

import { h } from "./dom.js";
import { estimateOf, jobs, nodes, now, racks, tables } from "./model.js";
import { card, choice, empty, heading, isOut, jobLink, nodeUrl } from "./parts.js";
import { jobPeriods, outPeriods, reservedPeriods } from "./periods.js";
import { clock, counted, dateValue, day, duration, folded, moment, number, period } from "./words.js";

// Seconds, their name, and the seconds between two ticks.
const SPANS = [[300, "5m", 60], [900, "15m", 120], [3600, "1h", 600], [3 * 3600, "3h", 1800],
  [8 * 3600, "8h", 3600], [86400, "1d", 4 * 3600], [7 * 86400, "1w", 86400]];
const HOUR = 3600;
const DAY = 86400;
const PAST = 0.3;
const MAX_BARS = 3000;
const PLOT_PX = 540;
const NAMED_ROW_PX = 18;
const NAMED = 256; // With more nodes than this, the rows are at first squeezed onto one screen.
const MARKS = { good: "✓", bad: "✕", down: "–", preempted: "⇥" };
const LEGEND = [["build", "building"], ["run", "running"], ["preemptable", "pre-emptable"], ["good", "✓ completed"], ["bad", "✕ failed"],
  ["preempted", "⇥ pre-empted"], ["planned", "planned"], ["booked", "reserved"], ["out", "out of service"]];

// Without a `centre`, the view moves with the time.
const view = { span: null, centre: null, isNamed: null, chosen: null };

export function ganttView() {
  if (!nodes().length) return [heading("Timeline"), card(null, empty("No nodes yet", "Jobs are drawn here once there are nodes."))];
  const ofJobs = jobPeriods(), span = view.span ?? fitting(ofJobs);
  const from = view.centre === null ? now() - PAST * span : view.centre - span / 2, to = from + span;
  const shown = [...reservedPeriods(from, to), ...outPeriods(ofJobs), ...ofJobs].filter((one) => one.end > from && one.start < to);
  const x = (time) => (100 * (Math.min(Math.max(time, from), to) - from)) / span;
  const isNamed = view.isNamed ?? nodes().length <= NAMED;
  const fitPx = Math.min(Math.floor(PLOT_PX / nodes().length) || 0.6, 34), rowPx = isNamed ? Math.max(fitPx, NAMED_ROW_PX) : fitPx;
  const rows = new Map(nodes().map((node, index) => [node.name, index]));
  const bars = shown.flatMap((one) => blocks(one.nodes, rows).map((block, index) => [one, block, index]));
  const ticks = ticksOf(from, span), plotPx = document.querySelector(".plot")?.clientWidth ?? 0.7 * innerWidth;
  const undrawn = jobs().waiting.filter((job) => job.state === "queued" && !estimateOf(job)?.nodes).length;
  return [
    heading("Timeline", controls(from, span),
      fitPx < NAMED_ROW_PX && choice("Rows", [[true, "Each node"], [false, "Overview"]], isNamed, (chosen) => { view.isNamed = chosen; })),
    card(null,
      h("div.gantt", { style: `--row:${rowPx}px;--rows:${nodes().length}` },
        h("div.ruler", h("h2", period(from, to)),
          h("div.axis", ticks.map((time) => h("span", { style: `left:${x(time)}%` }, tickLabel(time))))),
        h("div.names", names(rowPx, rows)),
        h(rowPx < NAMED_ROW_PX ? "div.plot" : "div.plot.ruled",
          h("div", ticks.map((time) => h("i.tick", { style: `left:${x(time)}%` }))),
          h("div", bars.slice(0, MAX_BARS).map((parts) => bar(...parts, x, rowPx, plotPx))),
          from < now() && now() < to && h("i.now", { style: `left:${x(now())}%` }, h("span", "now")),
          !bars.length && h("p.nothing", "No job or reservation in this time"))),
      details(shown.find((one) => one.key === view.chosen)),
      h("div.legend", LEGEND.map(([kind, text]) => h("span", h(`i.swatch.${kind}`), text))),
      undrawn > 0 && h("p.note", `Not drawn: ${counted(undrawn, "queued job")} with no planned nodes yet. `, h("a", { href: "#/queue" }, "The queue says why.")),
      bars.length > MAX_BARS && h("p.note", `${number(bars.length - MAX_BARS)} older bars are left out. Choose a shorter time.`),
      from < tables.facts.get("complete_since") && h("p.note", `Jobs that ended before ${moment(tables.facts.get("complete_since"))} are left out.`)),
  ];
}

function controls(from, span) {
  const centre = from + span / 2;
  const pan = (step, text, name) =>
    h("button", { "aria-label": name, onclick: () => Object.assign(view, { span, centre: step ? centre + step * span : null }) }, text);
  const jump = ({ target }) => {
    const noon = new Date(`${target.value}T12:00`) / 1000;
    if (target.validity.valid && noon) Object.assign(view, { span: DAY, centre: noon });
  };
  return [
    choice("Length of time", SPANS, span, (chosen) => { view.span = chosen; }),
    h("div.choice", pan(-0.5, "←", "Earlier"), pan(0, "Now"), pan(0.5, "→", "Later")),
    h("input", { type: "date", "aria-label": "Go to a day", min: "2000-01-01", max: "2999-12-31", value: dateValue(view.centre ?? now()), oninput: jump }),
  ];
}

// The shortest span that shows the jobs which have nodes, and most of what follows them.
function fitting(all) {
  if (!all.length) return tables.reservations.size ? DAY : HOUR;
  const ends = all.filter((one) => one.end > now()).map((one) => one.end - now()).sort((a, b) => a - b);
  const needed = ends.length ? ends[Math.floor(ends.length * 0.6)] / (1 - PAST) : (now() - Math.max(...all.map((one) => one.start))) / PAST;
  return SPANS.find(([span]) => span >= needed)?.[0] ?? DAY;
}

// Neighbouring rows, as [first, count].
function blocks(names, rows) {
  const found = [];
  for (const row of names.map((name) => rows.get(name) ?? -1).filter((row) => row >= 0).sort((a, b) => a - b)) {
    const last = found.at(-1);
    last && last[0] + last[1] === row ? last[1]++ : found.push([row, 1]);
  }
  return found;
}

const nameOf = (one) => one.text ?? `${MARKS[one.kind] ?? ""} ${one.job.id} ${one.job.name ?? ""}`.trim();

function describe({ job, note, start, built, end }) {
  const times = end < Infinity && period(start, end);
  return [job?.user, note, job?.is_preemptable && "pre-emptable", times, job && `build ${duration(built - start)}`].filter(Boolean).join(" · ");
}

function details(one) {
  return one && h("div.details", { key: "details", role: "status" },
    h("p", h("b", one.job ? jobLink(one.job.id, nameOf(one)) : nameOf(one)), ` on ${folded(one.nodes)}`, h("small", describe(one))),
    h("button", { "aria-label": "Close the details", onclick: () => { view.chosen = null; } }, "✕"));
}

// A finger cannot hover, so a tap shows the details, as the keyboard's focus does.
function chooser(one) {
  const onfocus = ({ target }) => { if (target.matches(":focus-visible")) view.chosen = one.key; };
  const onclick = (event) => {
    view.chosen = one.key;
    if (event.pointerType === "touch") event.preventDefault();
  };
  return { onfocus, onclick };
}

function bar(one, [first, count], index, x, rowPx, plotPx) {
  const { job } = one, left = x(one.start), width = x(one.end) - left, heightPx = count * rowPx;
  const mark = MARKS[one.kind] ?? "", text = nameOf(one), title = `${text}: ${describe(one)}`;
  const style = `left:${left}%;width:${width}%;--first:${first};--count:${count}`;
  const buildWidth = job && width ? (100 * (x(one.built) - left)) / width : 0;
  // As much as can be read: a cut-off number would be another job's.
  const roomPx = (width / 100) * (1 - buildWidth / 100) * plotPx;
  const caption = heightPx >= NAMED_ROW_PX && (roomPx > 90 ? text : job && (roomPx > 44 + 16 * mark.length ? `${mark} ${job.id}` : roomPx > 20 && mark));
  const classes = [one.kind, heightPx < 8 && "thin", job?.is_preemptable && !mark && "preemptable", one.key === view.chosen && "chosen"];
  return h([job ? "a" : "div", "bar", ...classes].filter(Boolean).join("."),
    { key: `${one.key}/${index}`, style, title, "aria-label": title, href: job && `#/job/${job.id}`, role: !job && "img", tabindex: index ? -1 : 0, ...chooser(one) },
    buildWidth > 0 && h("i.build", { style: `width:${buildWidth}%` }),
    one.kind === "running" && h("i.spent", { style: `left:${buildWidth}%;right:${100 - (100 * (x(now()) - left)) / width}%` }),
    caption && h("span", h("b", caption), roomPx > 90 && heightPx >= 40 && h("small", job?.user ?? one.note)));
}

function names(rowPx, rows) {
  if (rowPx >= NAMED_ROW_PX) {
    return nodes().map((node) => h(isOut(node) ? "a.ill" : "a",
      { href: nodeUrl(node.name), title: node.reason ?? node.name, tabindex: -1 }, isOut(node) ? "✕ " : "", node.name));
  }
  const every = Math.ceil((NAMED_ROW_PX + 4) / rowPx);
  const heads = racks().length > 1 ? racks().map(([, members]) => members[0]) : nodes();
  let free = 0;
  const named = heads.filter((node) => rows.get(node.name) >= free && (free = rows.get(node.name) + every));
  return named.map((node, index) => h("span",
    { style: `--count:${(rows.get(named[index + 1]?.name) ?? rows.size) - rows.get(node.name)}` },
    racks().length > 1 ? node.rack ?? "other" : node.name));
}

// At round times of the local clock, also after that has been changed.
function ticksOf(from, span) {
  const step = SPANS.find(([length]) => length === span)[2] * (innerWidth < 700 ? 2 : 1);
  const offset = (time) => new Date(time * 1000).getTimezoneOffset() * 60, found = [];
  for (let wall = Math.ceil((from - offset(from)) / step) * step; wall + offset(from) < from + span; wall += step) {
    found.push(wall + offset(wall + offset(from)));
  }
  return found.filter((time) => time > from + span * 0.03 && time < from + span * 0.97);
}

const tickLabel = (time) => (clock(time) === "00:00" ? day(time) : clock(time));
