// Nodes against time: what ran, what runs, what is planned, and what is reserved.

import { h } from "./dom.js";
import { jobs, nodes, now, estimateOf, racks, tables } from "./model.js";
import { card, choice, empty, heading, isOut, jobState, nodeUrl } from "./parts.js";
import { clock, counted, day, duration, family, label, moment, number } from "./words.js";

// Seconds, their name, and the seconds between two ticks.
export const SPANS = [[300, "5m", 60], [900, "15m", 120], [3600, "1h", 600], [3 * 3600, "3h", 1800],
  [8 * 3600, "8h", 3600], [86400, "1d", 4 * 3600], [7 * 86400, "1w", 86400]];
const HOUR = 3600;
export const DAY = 86400;
const PAST = 0.3;
const MAX_BARS = 3000;
const NAMED_ROW_PX = 14;

const view = { span: null, shift: 0 };

export function ganttView() {
  if (!nodes().length) return [heading("Timeline"), card(null, empty("No nodes yet", "Jobs are drawn here once there are nodes."))];
  const all = periods(), span = view.span ?? fitting(all);
  const from = now() + (view.shift - PAST) * span, to = from + span;
  const x = (time) => (100 * (Math.min(Math.max(time, from), to) - from)) / span;
  const rowPx = Math.min(Math.floor(540 / nodes().length) || 0.6, 34);
  const rows = new Map(nodes().map((node, index) => [node.name, index]));
  const bars = all.filter((one) => one.end > from && one.start < to)
    .flatMap((one) => blocks(one.nodes, rows).map((block, index) => [one, block, index]));
  const ticks = ticksOf(from, span);
  const undrawn = jobs().waiting.filter((job) => job.state === "queued" && !estimateOf(job)?.nodes).length;
  const pan = (step, text, name) => h("button", { "aria-label": name, onclick: () => { view.shift = step ? view.shift + step : 0; } }, text);
  return [
    heading("Timeline",
      choice("Length of time", SPANS, span, (chosen) => Object.assign(view, { span: chosen, shift: 0 })),
      h("div.choice", pan(-0.5, "←", "Earlier"), pan(0, "Now"), pan(0.5, "→", "Later"))),
    card(null,
      h("div.gantt", { style: `--row:${rowPx}px;--rows:${nodes().length}` },
        h("div.axis", ticks.map((time) => h("span", { style: `left:${x(time)}%` }, tickLabel(time)))),
        h("div.names", names(rowPx, rows)),
        h(rowPx < NAMED_ROW_PX ? "div.plot" : "div.plot.ruled",
          ticks.map((time) => h("i.tick", { style: `left:${x(time)}%` })),
          h("div", bars.slice(0, MAX_BARS).map((parts) => bar(...parts, x, rowPx))),
          from < now() && now() < to && h("i.now", { style: `left:${x(now())}%` }, h("span", "now")),
          !bars.length && h("p.nothing", "No job or reservation in this time"))),
      h("div.legend", [["build", "building"], ["run", "running"], ["good", "✓ completed"], ["bad", "✕ failed"], ["planned", "planned"], ["booked", "reserved"], ["out", "out of service"]]
        .map(([kind, text]) => h("span", h(`i.swatch.${kind}`), text))),
      undrawn > 0 && h("p.note", `Not drawn: ${counted(undrawn, "queued job")} with no planned nodes yet. `, h("a", { href: "#/queue" }, "The queue says why.")),
      bars.length > MAX_BARS && h("p.note", `${number(bars.length - MAX_BARS)} older bars are left out. Choose a shorter time.`),
      from < tables.facts.get("complete_since") && h("p.note", `Jobs that ended before ${moment(tables.facts.get("complete_since"))} are left out.`)),
  ];
}

// Each has nodes, and lasts from `start` to `end`. A job's script runs from `built`.
function periods() {
  const booked = [...tables.reservations.values()].flatMap((one) => one.windows.map(([start, end]) =>
    ({ kind: "booked", nodes: one.nodes, start, end, text: `${one.maintenance ? "Maintenance" : "Reserved"}: ${one.name}`, note: one.users.join(", ") })));
  const planned = jobs().waiting.flatMap((job) => {
    const estimate = estimateOf(job);
    if (!estimate?.nodes) return [];
    const start = Math.max(estimate.start, now()), built = start + (estimate.build_s ?? 0);
    return [{ kind: "planned", job, nodes: estimate.nodes, start, built, end: built + job.walltime_s, note: "planned" }];
  });
  const placed = jobs().placed.toReversed().flatMap((job) => job.intervals.map((interval) => {
    const state = interval.requeued ? "failed" : jobState(job);
    const built = interval.started ?? interval.ended ?? now();
    const end = interval.ended ?? Math.max(built + job.walltime_s, now());
    const kind = interval.ended ? family(interval.requeued ? state : job.outcome) : "running";
    return { kind, job, nodes: interval.nodes, start: interval.placed, built, end, note: interval.requeued ? "requeued" : label(state) };
  }));
  const out = ["quarantined", "down"].map((state) =>
    ({ kind: "out", nodes: nodes().filter((node) => node.state === state).map((node) => node.name), start: now(), end: Infinity, text: state }));
  return [...booked, ...out, ...planned, ...placed];
}

// The shortest span that shows the jobs which have nodes, and most of what follows them.
function fitting(all) {
  const ends = all.filter((one) => one.job && one.end > now()).map((one) => one.end - now()).sort((a, b) => a - b);
  const latest = Math.max(...all.filter((one) => one.job).map((one) => one.start));
  const needed = ends.length ? ends[Math.floor(ends.length * 0.6)] / (1 - PAST) : (now() - latest) / PAST;
  return SPANS.find(([span]) => span >= needed)?.[0] ?? (all.some((one) => one.kind !== "out") ? DAY : HOUR);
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

function bar(one, [first, count], index, x, rowPx) {
  const { job } = one, left = x(one.start), width = x(one.end) - left, heightPx = count * rowPx;
  const mark = { good: "✓", bad: "✕", down: "–" }[one.kind] ?? "";
  const text = one.text ?? `${mark} ${job.id} ${job.name ?? ""}`.trim();
  const times = one.end < Infinity && `${moment(one.start)} to ${moment(one.end)}`;
  const title = [text, job?.user, one.note, times, job && `build ${duration(one.built - one.start)}`].filter(Boolean).join(", ");
  const style = `left:${left}%;width:${width}%;--first:${first};--count:${count}`;
  const buildWidth = job && width ? (100 * (x(one.built) - left)) / width : 0;
  // As much as can be read: a cut-off number would be another job's.
  const roomPx = (width / 100) * (1 - buildWidth / 100) * plotPx();
  const caption = heightPx >= NAMED_ROW_PX && (roomPx > 90 ? text : job && (roomPx > 44 + 16 * mark.length ? `${mark} ${job.id}` : roomPx > 20 && mark));
  return h(`${job ? "a" : "div"}.bar.${one.kind}${heightPx < 8 ? ".thin" : ""}`,
    { style, title, "aria-label": title, href: job && `#/job/${job.id}`, tabindex: index ? -1 : null },
    buildWidth > 0 && h("i.build", { style: `width:${buildWidth}%` }),
    one.kind === "running" && h("i.spent", { style: `left:${buildWidth}%;right:${100 - (100 * (x(now()) - left)) / width}%` }),
    caption && h("span", h("b", caption), roomPx > 90 && heightPx >= 40 && h("small", job?.user ?? one.note)));
}

const plotPx = () => Math.min(innerWidth - (innerWidth < 700 ? 110 : 155), 1295);

function names(rowPx, rows) {
  if (rowPx >= NAMED_ROW_PX) {
    return nodes().map((node, index) => h(isOut(node) ? "a.ill" : "a",
      { href: nodeUrl(node.name), style: `--first:${index}`, title: node.reason, tabindex: -1 }, isOut(node) ? "✕ " : "", node.name));
  }
  const every = Math.ceil((NAMED_ROW_PX + 6) / rowPx);
  const heads = racks().length > 1 ? racks().map(([, members]) => members[0]) : nodes();
  let free = 0;
  return heads.filter((node) => rows.get(node.name) >= free && (free = rows.get(node.name) + every))
    .map((node) => h("span", { style: `--first:${rows.get(node.name)}` }, racks().length > 1 ? node.rack ?? "other" : node.name));
}

export function ticksOf(from, span) {
  const step = SPANS.find(([length]) => length === span)[2] * (innerWidth < 700 ? 2 : 1);
  const offset = new Date(from * 1000).getTimezoneOffset() * 60, found = [];
  for (let time = Math.ceil((from - offset) / step) * step + offset; time < from + span; time += step) found.push(time);
  return found.filter((time) => time > from + span * 0.03 && time < from + span * 0.97);
}

export const tickLabel = (time) => (clock(time) === "00:00" ? day(time) : clock(time));
