// What several views are made of.

import { h } from "./dom.js";
import { isLive, now, estimateOf } from "./model.js";
import { capital, duration, family, folded, label, moment, soon } from "./words.js";

export const sign = () => h("i.sign", { "aria-hidden": "true" });
export const badge = (state) => h(`span.badge.${family(state)}`, sign(), label(state));
export const nodeUrl = (name) => `#/node/${encodeURIComponent(name)}`;
export const jobLink = (id, ...text) => h("a", { href: `#/job/${id}` }, text.length ? text : id);
export const jobState = (job) => (job.state === "done" && job.outcome) || job.state;
export const isOut = (node) => node.state === "quarantined" || node.state === "down";
export const preemptable = (job) => job?.is_preemptable && h("span.badge.preemptable", sign(), "pre-emptable");
export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));
export const heading = (title, ...aside) => h("div.heading", h("h1", title), aside);
export const card = (title, ...content) => h("section.card", { key: title }, title && h("h2", title), content);

export const tile = (title, value, note, kind = "plain") =>
  h(`div.tile.${kind}`, h("span", kind !== "plain" && sign(), title), h("b", value), h("small", note));

export const facts = (pairs) =>
  h("dl", pairs.filter(([, value]) => value || value === 0).map(([name, value]) => h("div", h("dt", name), h("dd", value))));

// Each column is a title, and the class of its cells.
export function table(columns, rows) {
  const cell = (value, i) => h(`td.${columns[i][1]}`, { "data-title": columns[i][0] }, value);
  return h("table",
    h("thead", h("tr", columns.map(([title, kind]) => h(`th.${kind}`, { scope: "col" }, title)))),
    h("tbody", rows.map((row) => h("tr", row.map(cell)))));
}

export const choice = (name, options, chosen, choose) =>
  h("div.choice", { role: "group", "aria-label": name }, options.map(([value, text]) =>
    h("button", { "aria-pressed": String(value === chosen), onclick: () => choose(value) }, text)));

export const timeline = (events, isBad = () => false) =>
  h("ol.events", events.map((event) =>
    h(isBad(event) ? "li.fault" : "li",
      h("time", moment(event.time, "second")),
      badge(event.state),
      h("span", event.reason))));

// What a job waits for, is doing, or came to.
export function news(job) {
  const interval = job.intervals?.at(-1);
  if (job.state === "running" && interval) return `On ${folded(interval.nodes)}`;
  const reason = job.held_for ?? (job.ending ?? job.events.at(-1)).reason;
  // What happens to a lease is told with its provider's name first, which keeps its case.
  const isOfLease = job.provider && (job.state === "starting" || (job.ending && !interval?.started));
  if (job.state !== "queued") return isOfLease ? reason : capital(reason);
  const estimate = estimateOf(job);
  if (estimate) return capital(estimate.reason);
  return isLive("scheduler") ? "Waits for the next forecast" : "Waits for the scheduler";
}

export function timing(job) {
  const interval = job.intervals?.at(-1), start = estimateOf(job)?.start;
  if (job.ending) return `ended ${moment(job.ending.time)}`;
  if (start) return start < now() + 1 ? "starts now" : `starts ~${moment(start)}, ${soon(start)}`;
  if (!interval || interval.ended) return job.state === "queued" ? "no estimate" : "";
  if (!interval.started) return `building for ${duration(now() - interval.placed)}`;
  return `${duration(interval.started + job.walltime_s - now())} left`;
}
