// The first page: what is free, who waits, and what is broken.

import { h } from "./dom.js";
import { jobs, nodes, now, racks, reservationOf, tables, waitingInOrder } from "./model.js";
import { badge, card, empty, isOut, jobLink, news, nodeState, nodeUrl, sign, tile, timing } from "./parts.js";
import { capital, counted, family, moment, number } from "./words.js";

const STATES = ["free", "reserved", "building", "running", "cleaning", "quarantined", "down"];
const STEPS = ["cycling", "powering", "building", "booting", "preparing", "ready"];
const ROOMY = 96; // With more nodes than this, a cell is a small square.
const LISTED = 5;
const RECENT_S = 3600; // For so long, a power controller that has failed is listed.

export function racksView() {
  const count = Object.fromEntries(STATES.map((state) => [state, 0]));
  for (const node of nodes()) count[nodeState(node)]++;
  const { active, waiting } = jobs(), broken = count.quarantined + count.down;
  const held = waiting.filter((job) => job.state !== "queued").length;
  return [
    h("h1.unseen", "Racks"),
    h("div.tiles",
      tile("Free", number(count.free), count.reserved ? `of ${number(nodes().length)}; ${number(count.reserved)} reserved` : `of ${counted(nodes().length, "node")}`, "free"),
      tile("In use", number(count.building + count.running + count.cleaning),
        active.length ? `nodes, for ${counted(active.length, "job")}` : "nodes", "running"),
      tile("Waiting", number(waiting.length), `${waiting.length === 1 ? "job" : "jobs"}${held ? `, ${number(held)} held` : ""}`, "waiting"),
      tile("Out of service", number(broken), broken === 1 ? "node" : "nodes", broken ? "bad" : "good")),
    h("div.split.overview", h("div.stack", machine(count)), h("div.stack", sick(), next())),
  ];
}

function machine(count) {
  if (!nodes().length) {
    return card(null, empty("No nodes yet", "Add some with ", h("code", "cobaltlike nodes import FILE"), "."));
  }
  const isRoomy = nodes().length <= ROOMY;
  const rack = ([name, members]) => h("section.card.rack",
    h("h2", name ? `Rack ${name}` : racks().length > 1 ? "Other nodes" : "Nodes",
      h("small", `${members.filter((node) => nodeState(node) === "free").length} of ${members.length} free`)),
    h("div.cells", { onkeydown: move }, members.map(isRoomy ? cell : square)));
  return [
    !isRoomy && h("div.legend", STATES.filter((state) => count[state]).map((state) => h("span", badge(state), number(count[state])))),
    h(isRoomy ? "div.stack" : "div.dense", racks().map(rack)),
  ];
}

function describeFree(phase) {
  if (phase === "on" || phase === "off") return `powered ${phase}`;
  return phase === "warm" ? "warm" : "standby";
}

function lines(node, state) {
  if (state === "quarantined" || state === "down") return [state, node.reason];
  if (state === "reserved") return [state, reservationOf(node).name];
  if (state === "free") return [state, describeFree(node.phase), node.image];
  const doing = state === "running" || node.phase === "off" ? state : node.phase;
  return [doing, node.job && `${node.job} ${node.user ?? ""}`, node.image];
}

function cell(node) {
  const state = nodeState(node), [doing, ...details] = lines(node, state);
  const progress = (STEPS.indexOf(node.phase) + 1) / STEPS.length;
  return h(`a.cell.${family(state)}`, { href: nodeUrl(node.name), title: summary(node, state), "data-state": state },
    h("b", node.name),
    h("span.doing", sign(), doing),
    details.filter(Boolean).map((text) => h("small", text)),
    state === "building" && h("span.progress", { style: `width:${100 * progress}%` }));
}

// One stop for Tab in each rack; the arrow keys reach the rest.
function square(node, index) {
  const state = nodeState(node), title = summary(node, state);
  const attributes = { href: nodeUrl(node.name), title, "aria-label": title, tabindex: index ? -1 : 0, "data-state": state };
  return h(`a.square.${family(state)}`, attributes, sign());
}

const summary = (node, state) => `${node.name}: ${lines(node, state).filter(Boolean).join(", ")}`;

function move(event) {
  const cells = [...event.currentTarget.children];
  const columns = cells.filter((one) => one.offsetTop === cells[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  const target = step && !event.altKey && cells[cells.indexOf(event.target) + step];
  if (target) {
    event.preventDefault();
    target.focus();
  }
}

function sick() {
  const out = nodes().filter(isOut);
  const failures = Object.entries(tables.daemons.get("system")?.power_failed ?? {}).filter(([, time]) => now() < time + RECENT_S);
  if (!out.length && !failures.length) return h("div.gone");
  return card("Needs attention", h("ul.list.sick",
    out.map((node) => h("li",
      h("div", h("a", { href: nodeUrl(node.name) }, node.name), badge(node.state)),
      h("p", capital(node.reason ?? "no reason was given")))),
    failures.map(([name, time]) => h("li",
      h("div", h("b", name)),
      h("p", `This power controller last failed at ${moment(time)}`)))));
}

function next() {
  const waiting = waitingInOrder();
  if (!waiting.length) return card("Up next", empty("Nobody is waiting", "Submit a job with ", h("code", "qsub"), "."));
  return card("Up next",
    h("ul.list", waiting.slice(0, LISTED).map((job) => h("li",
      h("div", jobLink(job.id, `${job.id} ${job.name ?? ""}`), h("small", `${job.user}, ${counted(job.nodes, "node")}`)),
      h("p", news(job)),
      job.state === "queued" && h("p.when", timing(job))))),
    h("a.more", { href: "#/queue" }, waiting.length > LISTED ? `All ${number(waiting.length)} waiting jobs` : "The whole queue"));
}
