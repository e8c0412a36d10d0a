// One job: its steps, the one that failed, and its timeline.

import { h } from "./dom.js";
import { byName, now, estimateOf, tables } from "./model.js";
import { badge, card, empty, facts, heading, jobState, news, nodeUrl, sign, timeline, timing } from "./parts.js";
import { duration, family, folded, label, moment, number } from "./words.js";

const LINKED = 24;

export function jobView(id) {
  const job = tables.jobs.get(Number(id));
  if (!job) {
    return [heading(`Job ${id}`), card(null, empty("This job is not here",
      "The dashboard keeps the queue and the jobs that ended last. For older ones, run ", h("code", `cobaltlike history ${id}`), "."))];
  }
  const state = jobState(job), hasFailed = family(state) === "bad";
  const isEnding = (event) => event.time === job.ending?.time && event.reason === job.ending.reason;
  const events = job.events.map((event) => (job.outcome && isEnding(event) ? { ...event, state: job.outcome } : event));
  return [
    h("div.heading.titled", h("h1", `Job ${job.id} `, h("span", job.name)), badge(state)),
    h(hasFailed ? "p.verdict.bad" : "p.verdict", news(job), job.state !== "done" && h("small", timing(job))),
    h("ol.steps", steps(job)),
    h("div.split",
      card("Timeline", timeline(events, (event) => (hasFailed && isEnding(event)) || event.reason.startsWith("requeued"))),
      card("Details", details(job))),
  ];
}

function steps(job) {
  const last = job.intervals?.at(-1), interval = last?.requeued ? undefined : last;
  const starts = [job.events[0].time, interval?.placed, interval?.started];
  const reached = starts.findLastIndex(Boolean), end = job.ending?.time ?? now();
  return [["Wait", "waiting"], ["Build", "building"], ["Run", "running"]].map(([name, kind], index) => {
    if (index > reached) return h("li.ahead.waiting", h("b", sign(), name), h("small", job.ending ? "not reached" : "to come"));
    const took = duration((starts[index + 1] ?? end) - starts[index]);
    if (index < reached || job.outcome === "completed") return h("li.good", h("b", sign(), name), h("small", took));
    if (!job.outcome) return h(`li.${kind}`, { "aria-current": "step" }, h("b", sign(), name), h("small", `${took} so far`));
    return h(`li.${family(job.outcome)}`, h("b", sign(), name), h("small", `${label(job.outcome)} after ${took}`));
  });
}

function details(job) {
  const interval = job.intervals?.at(-1), planned = estimateOf(job)?.nodes;
  const link = (name) => [tables.nodes.has(name) ? h("a", { href: nodeUrl(name) }, name) : name, " "];
  const places = (names) => names?.length > 0 && (names.length > LINKED ? folded(names) : names.toSorted(byName).map(link));
  return facts([
    ["User", job.user], ["Project", job.project], ["Queue", job.queue], ["Image", job.image],
    ["Nodes", number(job.nodes)], ["Walltime", duration(job.walltime_s)], ["Submitted", moment(job.events[0].time, "second")],
    ["Leased from", job.provider], ["Placed on", !interval?.requeued && places(interval?.nodes)], ["Planned on", places(planned)],
    ["Exit status", job.exit_status],
  ]);
}
