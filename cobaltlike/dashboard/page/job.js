// One job: its steps, the one that failed, where its wait went, its roles and its timeline.

import { deployProgress, deploySteps } from "./deploy.js";
import { h } from "./dom.js";
import { byName, now, estimateOf, tables } from "./model.js";
import { badge, card, empty, facts, heading, jobState, news, nodeUrl, sign, table, timeline, timing } from "./parts.js";
import { presentRun, waitOf, waitParts } from "./wait.js";
import { counted, duration, family, folded, label, moment, number } from "./words.js";

const LINKED = 24;
const DEPLOYS = 6;
const ROLE_COLUMNS = [["Role", "lead"], ["Nodes", "number"], ["Image", "minor"], ["Networks", "hosts"], ["Where", "hosts"], ["Placed on", "hosts"]];

const link = (name) => (tables.nodes.has(name) ? h("a", { href: nodeUrl(name) }, name) : name);
const places = (names) => names?.length > 0 && (names.length > LINKED ? folded(names) : names.toSorted(byName).map((name) => [link(name), " "]));

export function jobView(id) {
  const job = tables.jobs.get(Number(id));
  if (!/^\d+$/.test(id)) return card(null, empty("There is no such job", h("a", { href: "#/queue" }, "See the queue")));
  if (!job) {
    return [heading(`Job ${id}`), card(null, empty("This job is not here",
      "The dashboard keeps the queue and the jobs that ended last. For older ones, run ", h("code", `cobaltlike history ${id}`), "."))];
  }
  const state = jobState(job), hasFailed = family(state) === "bad";
  const isSetback = (event) => event.kind === "requeued"
    && !job.intervals?.some((one) => one.ended === event.time && ["preempted", "admin"].includes(one.requeue_cause));
  const events = job.events.map((event, index) => (job.outcome && index === job.ending_index ? { ...event, state: job.outcome } : event));
  return [
    h("div.heading.titled", h("h1", `Job ${job.id} `, h("span", job.name)), badge(state)),
    h(hasFailed ? "p.verdict.bad" : "p.verdict", news(job), job.state !== "done" && h("small", timing(job))),
    h("ol.steps", steps(job)),
    h("div.split",
      h("div.stack",
        deploys(job),
        job.roles && card("Roles", roles(job)),
        card("Timeline", timeline(events, (event) => (hasFailed && event === events[job.ending_index]) || isSetback(event)))),
      h("div.stack", card("Details", details(job)), card("Where its wait went", waitParts(job)))),
  ];
}

function steps(job) {
  const run = presentRun(job), { queued, held, deploy } = waitOf(job);
  const lengths = [queued + held, deploy, (job.ending?.time ?? now()) - run?.started];
  const reached = run?.started ? 2 : run ? 1 : 0;
  return [["Wait", "waiting"], ["Build", "building"], ["Run", "running"]].map(([name, kind], index) => {
    if (index > reached) return h("li.ahead.waiting", h("b", sign(), name), h("small", job.ending ? "not reached" : "to come"));
    const took = duration(lengths[index]);
    if (index < reached || job.outcome === "completed") return h("li.good", h("b", sign(), name), h("small", took));
    if (!job.outcome) return h(`li.${kind}`, { "aria-current": "step" }, h("b", sign(), name), h("small", `${took} so far`));
    return h(`li.${family(job.outcome)}`, h("b", sign(), name), h("small", `${label(job.outcome)} after ${took}`));
  });
}

// Of many nodes, those that have got least far are shown.
function deploys(job) {
  const own = (presentRun(job)?.nodes ?? []).map((name) => tables.nodes.get(name)).filter((node) => Number(node?.job) === job.id);
  const busy = own.filter((node) => node.deploy);
  if (job.ending || !busy.length) return null;
  const shown = busy.toSorted((a, b) => deployProgress(a) - deployProgress(b)).slice(0, DEPLOYS).sort((a, b) => byName(a.name, b.name));
  return card("Deploys",
    h("ul.deploys", shown.map((node) => h("li", link(node.name), deploySteps(node)))),
    busy.length > DEPLOYS && h("p.note", `These have got least far, of ${counted(busy.length, "node")} on their way.`));
}

// A run lists its nodes role by role.
function roles(job) {
  const left = [...presentRun(job)?.nodes ?? []];
  return table(ROLE_COLUMNS, job.roles.map((role) => [
    h("b", role.name), number(role.nodes), role.image ?? job.image, [...new Set([...job.networks ?? [], ...role.networks ?? []])].join(", ") || null,
    role.where, places(left.splice(0, role.nodes)),
  ]));
}

function details(job) {
  const usesOwnImage = !job.provider && !job.roles?.every((role) => role.image);
  return facts([
    ["User", job.user], ["Project", job.project], ["Queue", job.queue], ["Image", usesOwnImage && job.image],
    ["Nodes", number(job.nodes)], ["Networks", job.networks?.join(", ")], ["Walltime", duration(job.walltime_s)],
    ["Pre-emptable", job.is_preemptable && "yes"], ["Submitted", moment(job.events[0].time, "second")],
    ["Leased from", job.provider], ["Placed on", places(presentRun(job)?.nodes)], ["Planned on", places(estimateOf(job)?.nodes)],
    ["Exit status", job.exit_status],
  ]);
}
