// How busy the nodes were, who used them, and how long images take.

import { h } from "./dom.js";
import { DAY, SPANS, tickLabel, ticksOf } from "./gantt.js";
import { jobs, nodes, now, tables } from "./model.js";
import { card, choice, empty, heading, tile } from "./parts.js";
import { counted, duration, moment, number } from "./words.js";

const BINS = 60;
const USERS = 8;

const view = { span: null };
const sum = (values) => values.reduce((a, b) => a + b, 0);
const median = (values = []) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)] ?? 0;
const percent = (part) => `${Math.round(100 * part)}%`;

export function usageView() {
  const age = Math.max(0, ...jobs().placed.map((job) => now() - job.intervals[0].placed));
  const span = view.span ?? SPANS.find(([length]) => length >= age)?.[0] ?? DAY, from = now() - span;
  const { bins, users } = tally(from, span), since = Math.max(from, tables.facts.get("complete_since") ?? 0);
  const known = bins.filter((bin) => bin.start + span / BINS > since);
  const share = (key) => percent(sum(known.map((bin) => bin[key])) / known.length);
  const begun = jobs().placed.filter((job) => job.intervals[0].placed >= from);
  const waits = begun.map((job) => job.intervals[0].placed - job.events[0].time - (job.held_s ?? 0));
  const over = jobs().ended.filter((job) => job.ending?.time >= from);
  return [
    heading("Usage", choice("Length of time", SPANS, span, (chosen) => { view.span = chosen; })),
    h("div.tiles",
      tile("Running", share("run"), "of the nodes' time"),
      tile("Building", share("build"), "of the nodes' time"),
      tile("Median wait", waits.length ? duration(median(waits)) : "–", `of ${counted(waits.length, "job")}`),
      tile("Completed", number(over.filter((job) => job.outcome === "completed").length), `of ${counted(over.length, "job")} that ended`)),
    card("Utilisation", chart(bins, from, span), since > from && h("p.note", `Jobs that ended before ${moment(since)} are left out.`)),
    h("div.halves", card("Build times", buildTimes()), card("Node time by user", byUser(users))),
  ];
}

// Each bin has the parts of the machine that were building and running.
function tally(from, span) {
  const width = span / BINS, users = new Map(), to = from + span;
  const bins = Array.from({ length: BINS }, (_, i) => ({ start: from + i * width, build: 0, run: 0 }));
  const add = (key, start, end, size) => {
    for (const bin of bins.slice(Math.max(Math.floor((start - from) / width), 0), Math.max(Math.ceil((end - from) / width), 0))) {
      bin[key] += (size * Math.max(Math.min(end, bin.start + width) - Math.max(start, bin.start), 0)) / width / nodes().length;
    }
  };
  for (const job of jobs().placed) {
    for (const interval of job.intervals) {
      const size = interval.nodes.filter((name) => tables.nodes.has(name)).length, end = interval.ended ?? to;
      if (!size || end <= from) continue;
      add("build", interval.placed, interval.started ?? end, size);
      add("run", interval.started ?? end, end, size);
      users.set(job.user, (users.get(job.user) ?? 0) + size * (end - Math.max(interval.placed, from)));
    }
  }
  return { bins, users };
}

const legend = (...kinds) => h("div.legend", kinds.map(([kind, text]) => h("span", h(`i.swatch.${kind}`), text)));

function chart(bins, from, span) {
  const column = (bin) => h("div", { title: `${moment(bin.start)}: ${percent(bin.run)} running, ${percent(bin.build)} building` },
    h("i.build", { style: `height:${100 * bin.build}%` }), h("i.run", { style: `height:${100 * bin.run}%` }));
  return [
    h("div.chart", { role: "img", "aria-label": "The part of the nodes that was running or building, over time" },
      h("div.scale", ["100%", "50%", "0"].map((text) => h("span", text))),
      h("div.columns", bins.map(column)),
      h("div.axis", ticksOf(from, span).map((time) => h("span", { style: `left:${(100 * (time - from)) / span}%` }, tickLabel(time))))),
    legend(["run", "running"], ["build", "building"]),
  ];
}

const meter = (name, parts, most, text) => h("li",
  h("div", h("b", name), h("small", text)),
  h("div.meter", parts.map(([kind, value]) => h(`i.${kind}`, { style: `width:${(100 * value) / most}%` }))));

function buildTimes() {
  const images = [...tables.images.values()].filter((one) => one.builds_s || one.boots_s)
    .map((one) => ({ ...one, build: median(one.builds_s), boot: median(one.boots_s) }))
    .sort((a, b) => b.build + b.boot - a.build - a.boot);
  if (!images.length) return empty("No image has been built yet", "Each build is timed, and the medians show here.");
  return [
    h("ul.list", images.map((one) => meter(one.pool === "default" ? one.image : `${one.image} in ${one.pool}`,
      [["build", one.build], ["run", one.boot]], images[0].build + images[0].boot,
      `build ${duration(one.build)}, boot ${duration(one.boot)} (${number(one.builds ?? 0)} built)`))),
    legend(["build", "median build"], ["run", "median boot"]),
  ];
}

function byUser(users) {
  const most = [...users].sort((a, b) => b[1] - a[1]).slice(0, USERS);
  if (!most.length) return empty("No job had nodes in this time", "Choose a longer one, or submit a job.");
  return h("ul.list", most.map(([user, seconds]) => meter(user, [["run", seconds]], most[0][1], `${(seconds / 3600).toFixed(seconds < 3600 ? 2 : 1)} node hours`)));
}
