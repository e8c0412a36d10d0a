// Where a job's time went before its script started.

import { h } from "./dom.js";
import { now } from "./model.js";
import { meter } from "./reports.js";
import { counted, duration } from "./words.js";

const HELD = new Set(["user_hold", "admin_hold", "dep_hold", "dep_fail"]);
const DEPLOY_STEPS = [["power", "Power on"], ["erase", "Erase"], ["write", "Write image"], ["boot", "Boot"]];

const sum = (values) => values.reduce((a, b) => a + b, 0);

// The run that the job has, or ended with. While its lease is pending there is none.
export function presentRun(job) {
  const last = job.intervals?.at(-1);
  return last && !last.requeued && last.nodes.length ? last : undefined;
}

// In seconds. Runs that were requeued are `ran`, and no part of the wait.
export function waitOf(job) {
  const run = presentRun(job), end = job.ending?.time ?? now();
  const earlier = job.intervals?.filter((one) => one.requeued) ?? [];
  const ran = sum(earlier.map((one) => one.ended - one.placed));
  const held = (job.held_s ?? 0) + (HELD.has(job.state) ? end - job.events.at(-1).time : 0);
  const queued = Math.max((run?.placed ?? end) - job.events[0].time - held - ran, 0);
  return { queued, held, deploy: run ? (run.started ?? end) - run.placed : 0, ran, runs: earlier.length };
}

export function waitParts(job) {
  const { queued, held, deploy, ran, runs } = waitOf(job), run = presentRun(job);
  const steps = DEPLOY_STEPS.map(([step, title]) => [step, title, run?.deploy_s?.[step] ?? 0]);
  const whole = queued + held + deploy, least = Math.min(0.5, whole / 20);
  const known = sum(steps.map(([, , seconds]) => seconds));
  const parts = [
    ["queue", job.provider ? "Queue and lease" : "Queue", queued], ["hold", "Holds", held], ...steps,
    ["build", known ? "Other steps" : "Build", deploy - known],
  ].filter(([kind, , seconds]) => kind === "queue" || seconds > least);
  return [
    meter(parts.map(([kind, , seconds]) => [kind, seconds]), whole),
    h("ul.spans", parts.map(([kind, title, seconds]) => h("li", h(`i.swatch.${kind}`), title, " ", h("b", duration(seconds))))),
    parts.some((part) => steps.includes(part)) && job.nodes > 1 && h("p.note", "The steps are those of the node that was ready last."),
    runs > 0 && h("p.note", `It also had nodes for ${duration(ran)} in ${counted(runs, "earlier run")}, which is not counted here.`),
  ];
}
