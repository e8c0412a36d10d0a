// The first page: what is free, who waits, and what is broken.

import { deployDoing, deployProgress } from "./deploy.js";
import { h } from "./dom.js";
import { jobs, nodes, now, racks, tables, waitingInOrder } from "./model.js";
import { badge, card, empty, isOut, jobLink, news, nodeUrl, preemptable, sign, tile, timing } from "./parts.js";
import { reservationOf } from "./reservations.js";
import { capital, counted, family, moment, number } from "./words.js";

const STATES = ["free", "standby", "reserved", "building", "running", "draining", "cleaning", "erasing", "maintenance", "quarantined", "down"];
const ROOMY = 96; // With more nodes than this, a cell is a square.
const CROWDED = 400; // With more than this, the squares are smaller still.
const LISTED = 5;
const RECENT_S = 3600; // For so long, a power controller that has failed is listed.

export function racksView() {
  const count = Object.fromEntries(STATES.map((state) => [state, 0]));
  for (const node of nodes()) count[node.state]++;
  const { active, waiting } = jobs(), broken = count.quarantined + count.down + count.maintenance;
  const held = waiting.filter((job) => job.state !== "queued").length;
  const besides = (text, others) => [text, h("ul.besides", others.map(([size, what]) => size > 0 && h("li", `${number(size)} ${what}`)))];
  return [
    h("h1.unseen", "Racks"),
    h("div.tiles",
      tile("Free", number(count.free + count.standby),
        besides(`of ${counted(nodes().length, "node")}`, [[count.standby, "on standby"], [count.reserved, "reserved"]]), "free"),
      tile("In use", number(count.building + count.running + count.draining + count.cleaning + count.erasing),
        besides(active.length ? `nodes, for ${counted(active.length, "job")}` : "nodes",
          [[nodes().filter(isPreemptable).length, "pre-emptable"], [count.erasing, "erasing"]]), "running"),
      tile("Waiting", number(waiting.length), `${waiting.length === 1 ? "job" : "jobs"}${held ? `, ${number(held)} held` : ""}`, "waiting"),
      tile("Out of service", number(broken),
        besides(broken === 1 ? "node" : "nodes", [[count.maintenance, "in maintenance"], [count.draining, "going down"]]), broken ? "bad" : "good")),
    h("div.split.overview", h("div.stack", machine(count)), h("div.stack", sick(), next())),
  ];
}

function machine(count) {
  if (!nodes().length) {
    return card(null, empty("No nodes yet", "Add some with ", h("code", "cobaltlike nodes import FILE"), "."));
  }
  const isRoomy = nodes().length <= ROOMY;
  const longest = Math.max(...nodes().map((node) => node.name.length));
  const rack = ([name, members]) => h("section.card.rack", { key: name },
    h("h2", name ? `Rack ${name}` : racks().length > 1 ? "Other nodes" : "Nodes",
      h("small", `${members.filter((node) => node.state === "free" || node.state === "standby").length} of ${members.length} free`)),
    h("div.cells", { onkeydown: move, style: `--name:${longest}ch` }, members.map(isRoomy ? cell : square)));
  return [
    !isRoomy && h("div.legend", STATES.filter((state) => count[state]).map((state) => h("span", badge(state), number(count[state]))),
      nodes().some(isPreemptable) && h("span", preemptable({ is_preemptable: true }), `${number(nodes().filter(isPreemptable).length)} of the running`)),
    h(isRoomy ? "div.stack" : nodes().length <= CROWDED ? "div.dense.large" : "div.dense", racks().map(rack)),
  ];
}

const isPreemptable = (node) => node.state === "running" && tables.jobs.get(Number(node.job))?.is_preemptable;
const familyOf = (node) => (isPreemptable(node) ? "preemptable" : family(node.state));

function lines(node) {
  const { state, phase, image } = node, job = node.job && `${node.job} ${node.user ?? ""}`;
  const why = node.short_reason ?? node.reason;
  if (isOut(node)) return [state, why];
  if (state === "draining") return ["going down", job, why];
  if (state === "reserved" || state === "maintenance") return [state, reservationOf(node)?.name];
  if (state === "free") return [state, phase === "warm" ? phase : `powered ${phase}`, image];
  if (state === "standby") return [state, node.deploy ? deployDoing(node) : "ready", image];
  if (state === "erasing") return [state, node.deploy && deployDoing(node) !== state && deployDoing(node)];
  return [isPreemptable(node) ? "pre-emptable" : node.deploy && phase !== "failed" ? deployDoing(node) : state, job, image];
}

function cell(node) {
  const [doing, ...details] = lines(node);
  return h(`a.cell.${familyOf(node)}`, { href: nodeUrl(node.name), title: summary(node), "data-state": node.state },
    h("b", node.name),
    h("span.doing", sign(), doing),
    details.filter(Boolean).map((text) => h("small", text)),
    node.deploy && h("span.progress", { style: `width:${100 * deployProgress(node)}%` }));
}

// One stop for Tab in each rack; the arrow keys reach the rest.
function square(node, index) {
  const title = summary(node);
  const attributes = { href: nodeUrl(node.name), title, "aria-label": title, tabindex: index ? -1 : 0, "data-state": node.state };
  return h(`a.square.${familyOf(node)}`, attributes, sign());
}

const summary = (node) => `${node.name}: ${lines(node).filter(Boolean).join(", ")}`;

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
  const out = nodes().filter((node) => isOut(node) || node.state === "draining");
  const failures = Object.entries(tables.daemons.get("system")?.power_failed ?? {}).filter(([, time]) => now() < time + RECENT_S);
  if (!out.length && !failures.length) return null;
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
