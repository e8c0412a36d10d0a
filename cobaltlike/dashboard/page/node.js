// One node: its state and its deploy, what has happened to it, and its jobs.

import { deploySteps } from "./deploy.js";
import { h } from "./dom.js";
import { fetched, now, tables } from "./model.js";
import { badge, card, empty, facts, heading, jobLink, jobState, table, timeline } from "./parts.js";
import { reservationOf } from "./reservations.js";
import { capital, duration, moment } from "./words.js";

const LISTED = 20;
const FAULTS = new Set(["quarantined", "unavailable", "failed"]);
const COLUMNS = [["Job", "lead"], ["State", "state"], ["User", "minor"], ["Image", "minor"], ["From", "minor"], ["For", "number"], ["On this node", "wide"]];

export function nodeView(name, redraw) {
  const node = tables.nodes.get(name);
  if (!node) return [heading(name), card(null, empty("There is no such node", h("a", { href: "#/" }, "See the racks")))];
  const { value: history, error } = fetched(`history/${encodeURIComponent(name)}`, node, redraw);
  return [
    h("div.heading.titled", h("h1", name), badge(node.state)),
    verdict(node),
    node.deploy && card("Deploy", deploySteps(node)),
    h("div.split",
      h("div.stack", history ? pastOf(history) : card("History", error ? empty("Its history cannot be read", capital(error)) : empty("Loading…"))),
      card("Details", facts([
        ["Phase", node.since ? `${node.phase}, for ${duration(now() - node.since)}` : node.phase],
        ["Job", node.job && jobLink(node.job)], ["User", node.user], ["Image", node.image],
        ["Reservation", reservationOf(node)?.name], ["Next test", node.test_due > now() && moment(node.test_due, "second")],
        ["Rack", node.rack], ["Pool", node.pool], ["Queues", node.queues?.join(", ")],
      ]))),
    history?.runs.length > 0 && card("Latest jobs", table(COLUMNS, history.runs.slice(-LISTED).reverse().map(runRow))),
  ];
}

function verdict(node) {
  if (node.state === "draining") {
    return h("p.verdict.draining", "It goes out of service when ", node.job ? jobLink(node.job, `job ${node.job}`) : "its job", " has ended.",
      node.reason && h("small", capital(node.reason)));
  }
  const test = node.last_test && node.last_test !== node.reason && `In its last test, ${node.last_test}`;
  return node.reason && h("p.verdict.bad", capital(node.reason), test && h("small", test));
}

function pastOf({ events, phases }) {
  const list = (all) => h("div.scrolled", { tabindex: 0 }, timeline(all.toReversed(), (event) => FAULTS.has(event.state)));
  return [
    card("History", events.length ? list(events.map((event) => ({ ...event, state: event.kind })))
      : empty("Nothing is on record", "When it goes out of service or comes back, that is listed here.")),
    phases.length > 0 && card("Latest phases", list(phases)),
  ];
}

// The dashboard has only the latest jobs, so an older one has no name and no state.
function runRow(run) {
  const job = tables.jobs.get(run.jobid), state = run.failure ? "node-failed" : job && jobState(job);
  return [
    run.jobid ? jobLink(run.jobid, h("b", run.jobid), " ", h("span", { title: job?.name }, job?.name)) : "No job", state && badge(state),
    run.user, run.image, moment(run.began), duration((run.ended ?? now()) - run.began), run.failure ? capital(run.failure) : !run.ended && "Here now",
  ];
}
