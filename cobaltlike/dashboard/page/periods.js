// What the timeline draws. Each period has nodes, and lasts from `start` to `end`.
// A job's script runs from `built`.

import { estimateOf, jobs, nodes, now, tables } from "./model.js";
import { jobState } from "./parts.js";
import { windowsOf } from "./reservations.js";
import { duration, family, label } from "./words.js";

const MAX_WINDOWS = 200; // More than these in view would run together, so they are drawn as one.

// The kind of bar for a run that went back to the queue, and why it did.
const REQUEUED = {
  preempted: ["preempted", "pre-empted and requeued"], "node-failure": ["bad", "requeued after a node failed"],
  outage: ["bad", "requeued in an outage"], admin: ["down", "requeued by an admin"],
};

export const jobPeriods = () => [...jobs().waiting.flatMap(planned), ...jobs().placed.toReversed().flatMap(runs)];

function planned(job) {
  const estimate = estimateOf(job);
  if (!estimate?.nodes) return [];
  const start = Math.max(estimate.start, now()), built = start + (estimate.build_s ?? 0);
  return [{ kind: "planned", key: `${job.id}/${job.intervals?.length ?? 0}`, job, nodes: estimate.nodes, start, built, end: built + job.walltime_s, note: "planned" }];
}

const runs = (job) => job.intervals.map((run, index) => {
  const built = run.started ?? run.ended ?? now();
  const end = run.ended ?? Math.max(built + job.walltime_s, now());
  const [kind, note] = run.requeued ? REQUEUED[run.requeue_cause] ?? ["down", "requeued"]
    : [run.ended ? family(job.outcome) : "running", label(jobState(job))];
  return { kind, key: `${job.id}/${index}`, job, nodes: run.nodes, start: run.placed, built, end, note };
});

export const reservedPeriods = (from, to) => [...tables.reservations.values()].flatMap((one) => {
  const isDense = one.cycle_s && (to - from) / one.cycle_s > MAX_WINDOWS;
  const text = `${one.maintenance ? "Maintenance" : "Reserved"}: ${one.name}`;
  const note = [one.users.length && `for ${one.users.join(", ")}`, one.cycle_s && `${duration(one.duration_s)} in every ${duration(one.cycle_s)}`];
  return (isDense ? [[one.start, Infinity]] : windowsOf(one, from, to)).map(([start, end]) =>
    ({ kind: "booked", key: `${one.name}@${start}`, nodes: one.nodes, start, end, text, note: note.filter(Boolean).join(", ") }));
});

// A node that is going out of service does so when its job ends.
export function outPeriods(runPeriods) {
  const ends = new Map(runPeriods.filter((one) => one.kind === "running").map((one) => [String(one.job.id), one.end]));
  const out = nodes().filter((node) => ["quarantined", "down", "draining"].includes(node.state));
  return [...Map.groupBy(out, (node) => JSON.stringify([node.state, node.reason, node.job]))].map(([key, members]) => {
    const [{ state, reason, job }] = members, isLater = state === "draining";
    const start = (isLater && ends.get(job)) || now();
    return { kind: "out", key, nodes: members.map((node) => node.name), start, end: Infinity, text: isLater ? "down" : state, note: reason };
  });
}
