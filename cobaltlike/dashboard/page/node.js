// One node: its state, the phases that it went through, and its jobs.

import { h } from "./dom.js";
import { jobs, now, reservationOf, tables } from "./model.js";
import { badge, card, empty, facts, heading, jobLink, nodeState, timeline } from "./parts.js";
import { jobTable } from "./queue.js";
import { capital, duration, moment } from "./words.js";

const LISTED = 20;

let moves = { node: null, events: [] };

export function nodeView(name, redraw) {
  const node = tables.nodes.get(name);
  if (!node) return [heading(name), card(null, empty("There is no such node", h("a", { href: "#/" }, "See the racks")))];
  if (moves.node !== node) fetchMoves(node, redraw);
  const own = jobs().placed.filter((job) => job.intervals.some((interval) => interval.nodes.includes(name))).slice(-LISTED).reverse();
  const test = node.last_test && node.last_test !== node.reason && `In its last test, ${node.last_test}`;
  return [
    h("div.heading.titled", h("h1", name), badge(nodeState(node))),
    node.reason ? h("p.verdict.bad", capital(node.reason), test && h("small", test)) : h("p.gone"),
    h("div.split",
      card("History", moves.events.length
        ? h("div.scrolled", { tabindex: 0 }, timeline(moves.events, (event) => event.state === "failed"))
        : empty("Nothing has happened yet", "Its power cycles, builds and boots will be listed here.")),
      card("Details", facts([
        ["Phase", node.since ? `${node.phase}, for ${duration(now() - node.since)}` : node.phase],
        ["Job", node.job && jobLink(node.job)], ["User", node.user], ["Image", node.image],
        ["Reservation", reservationOf(node)?.name], ["Next test", node.test_due > now() && moment(node.test_due, "second")],
        ["Rack", node.rack], ["Pool", node.pool], ["Queues", node.queues?.join(", ")],
      ]))),
    own.length > 0 && card("Latest jobs", jobTable(own)),
  ];
}

async function fetchMoves(node, redraw) {
  const asked = (moves = { node, events: moves.node?.name === node.name ? moves.events : [] });
  try {
    asked.events = (await (await fetch(`moves/${encodeURIComponent(node.name)}`)).json()).reverse();
    redraw();
  } catch {
    // The page says that the dashboard is away, and asks again when that sends its nodes anew.
  }
}
