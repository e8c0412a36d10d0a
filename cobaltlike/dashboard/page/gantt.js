// Nodes against time: what ran, what runs, what is planned, and what is reserved.

import { h } from "./dom.js";
import { jobs, nodes, now, outlookOf, racks, tables } from "./model.js";
import { card, choice, empty, heading, jobState, nodeUrl } from "./parts.js";
import { clock, day, duration, family, label, moment, number } from "./words.js";

export const SPANS = [[300, "5 min"], [3600, "1 hour"], [6 * 3600, "6 hours"], [86400, "1 day"], [7 * 86400, "1 week"]];
const TICKS = [60, 600, 3600, 4 * 3600, 86400];
const PAST = 0.4;
const MAX_BARS = 3000;
const NAMED_ROW_PX = 14;

const view = { span: null, shift: 0 };

export function ganttView() {
  if (!nodes().length) return [heading("Timeline"), card(null, empty("No nodes yet", "Jobs are drawn here once there are nodes."))];
  const all = periods(), span = view.span ?? fitting(all);
  const from = now() + (view.shift - PAST) * span, to = from + span;
  const x = (time) => (100 * (Math.min(Math.max(time, from), to) - from)) / span;
  const rowPx = Math.min(Math.max(Math.floor(540 / nodes().length), 1), 34);
  const rows = new Map(nodes().map((node, index) => [node.name, index]));
  const bars = all.filter((one) => one.end > from && one.start < to)
    .flatMap((one) => blocks(one.nodes, rows).map((block, index) => [one, block, index]));
  const ticks = ticksOf(from, span);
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
      h("div.legend", [["build", "building"], ["run", "running"], ["run.good", "✓ completed"], ["run.bad", "✕ failed"], ["planned", "planned"], ["booked", "reserved"]]
        .map(([kind, text]) => h("span", h(`i.swatch.${kind}`), text))),
      bars.length > MAX_BARS && h("p.note", `${number(bars.length - MAX_BARS)} older bars are left out. Choose a shorter time.`),
      from < tables.facts.get("complete_since") && h("p.note", `Jobs that ended before ${moment(tables.facts.get("complete_since"))} are left out.`)),
  ];
}

// Each has nodes, and lasts from `start` to `end`. A job's script runs from `built`.
function periods() {
  const booked = [...tables.reservations.values()].flatMap((one) => one.windows.map(([start, end]) =>
    ({ kind: "booked", nodes: one.nodes, start, end, text: `${one.maintenance ? "Maintenance" : "Reserved"}: ${one.name}`, note: one.users.join(", ") })));
  const planned = jobs().waiting.flatMap((job) => {
    const outlook = outlookOf(job);
    if (!outlook?.nodes) return [];
    const start = Math.max(outlook.start, now()), built = start + (outlook.build_s ?? 0);
    return [{ kind: "planned", job, nodes: outlook.nodes, start, built, end: built + job.walltime_s, note: "planned" }];
  });
  const placed = jobs().placed.toReversed().flatMap((job) => job.stays.map((stay) => {
    const state = stay.requeued ? "failed" : jobState(job);
    const built = stay.started ?? stay.ended ?? now();
    const end = stay.ended ?? Math.max(built + job.walltime_s, now());
    const kind = stay.ended ? family(stay.requeued ? state : job.outcome) : "running";
    return { kind, job, nodes: stay.nodes, start: stay.placed, built, end, note: stay.requeued ? "requeued" : label(state) };
  }));
  return [...booked, ...planned, ...placed];
}

// The shortest span that shows the jobs which have nodes, and most of what follows them.
function fitting(all) {
  const ends = all.filter((one) => one.job && one.end > now()).map((one) => one.end - now()).sort((a, b) => a - b);
  const latest = Math.max(...all.filter((one) => one.job).map((one) => one.start));
  const needed = ends.length ? ends[Math.floor(ends.length * 0.6)] / (1 - PAST) : (now() - latest) / PAST;
  return (SPANS.find(([span]) => span >= needed) ?? SPANS[all.length ? 3 : 1])[0];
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
  const { job } = one, left = x(one.start), width = x(one.end) - left;
  const mark = { good: "✓ ", bad: "✕ ", down: "– " }[one.kind] ?? "";
  const text = one.text ?? `${mark}${job.id} ${job.name ?? ""}`;
  const times = `${moment(one.start)} to ${moment(one.end)}${job ? `, build ${duration(one.built - one.start)}` : ""}`;
  const title = [text.trim(), job?.user, one.note, times].filter(Boolean).join(", ");
  const style = `left:${left}%;width:${width}%;--first:${first};--count:${count}`;
  const buildWidth = job && width ? (100 * (x(one.built) - left)) / width : 0;
  return h(`${job ? "a" : "div"}.bar.${one.kind}`,
    { style, title, "aria-label": title, href: job && `#/job/${job.id}`, tabindex: index ? -1 : null },
    buildWidth > 0 && h("i.build", { style: `width:${buildWidth}%` }),
    one.kind === "running" && h("i.spent", { style: `left:${buildWidth}%;right:${100 - (100 * (x(now()) - left)) / width}%` }),
    count * rowPx >= NAMED_ROW_PX && width * (1 - buildWidth / 100) * innerWidth > 2000 && h("span", h("b", text), count * rowPx >= 40 && h("small", job?.user ?? one.note)));
}

function names(rowPx, rows) {
  if (rowPx >= NAMED_ROW_PX) {
    return nodes().map((node, index) => h(node.reason ? "a.out" : "a",
      { href: nodeUrl(node.name), style: `--first:${index}`, title: node.reason, tabindex: -1 }, node.reason ? "✕ " : "", node.name));
  }
  const every = Math.ceil((NAMED_ROW_PX + 6) / rowPx);
  const heads = racks().length > 1 ? racks().map(([, members]) => members[0]) : nodes();
  let free = 0;
  return heads.filter((node) => rows.get(node.name) >= free && (free = rows.get(node.name) + every))
    .map((node) => h("span", { style: `--first:${rows.get(node.name)}` }, racks().length > 1 ? node.rack ?? "other" : node.name));
}

export function ticksOf(from, span) {
  const step = TICKS[SPANS.findIndex(([length]) => length === span)] * (innerWidth < 700 ? 2 : 1);
  const offset = new Date(from * 1000).getTimezoneOffset() * 60, found = [];
  for (let time = Math.ceil((from - offset) / step) * step + offset; time < from + span; time += step) found.push(time);
  return found.filter((time) => time > from + span * 0.03 && time < from + span * 0.97);
}

export const tickLabel = (time) => (clock(time) === "00:00" ? day(time) : clock(time));
