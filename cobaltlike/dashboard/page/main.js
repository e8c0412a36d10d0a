// Chooses the view, and draws it again when the tables, the address or the time change.

import { h, patch } from "./dom.js";
import { connection, follow, forgetAnswers, isLive, tables } from "./model.js";
import { empty, sign } from "./parts.js";
import { VIEWS } from "./routes.js";
import { moment } from "./words.js";

const COSTS = {
  system: "Nodes and leases are shown as they last were.",
  "queue-manager": "Jobs are shown as they last were.",
  scheduler: "No job starts, and there are no estimates.",
  forker: "No script starts. Those that run go on.",
  "image-store": "No managed image can be added, chosen or written to a node.",
  console: "No console is recorded, and nobody can attach to one.",
  "service-location": "Nobody can log in from another host.",
};

const main = document.querySelector("main");
const visits = new Map();
let visit, pending = null, notBefore = 0;

function route() {
  const [, name = "", key = ""] = location.hash.split("/");
  try {
    return Object.hasOwn(VIEWS, name) ? [name, decodeURIComponent(key)] : ["", ""];
  } catch {
    return [name, key];
  }
}

function draw() {
  clearTimeout(pending);
  pending = null;
  const began = performance.now(), [name, key] = route(), view = VIEWS[name];
  document.title = `${view.title ?? `${name} ${key}`} · cobaltlike`;
  patch(document.querySelector("header"), header(view.under ?? name));
  patch(document.querySelector("#alerts"), alerts());
  main.classList.toggle("stale", connection.loaded && !view.needs.every(isLive));
  patch(main, [connection.loaded ? view.draw(key, drawSoon) : empty("Connecting…")]);
  // A large testbed is drawn less often, which leaves time for the keyboard.
  notBefore = performance.now() + Math.max(100, 5 * (performance.now() - began));
}

function drawSoon() {
  if (!document.hidden) pending ??= setTimeout(draw, notBefore - performance.now());
}

function header(current) {
  const daemons = [...tables.daemons.values()];
  const [kind, text] = connection.lost ? ["bad", "Offline"]
    : !connection.current ? ["waiting", "Connecting"]
    : daemons.every((daemon) => daemon.live) ? ["good", "Live"] : ["bad", "Not live"];
  return [
    h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "" }), "cobaltlike"),
    h("nav", Object.entries(VIEWS).filter(([, view]) => view.title).map(([name, view]) =>
      h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, view.title))),
    h(`span.badge.${kind}`, { id: "pulse" }, sign(), text),
  ];
}

function alerts() {
  const alert = (kind, title, text) => h(`p.alert.${kind}`, h("b", sign(), title), " ", text);
  if (connection.lost) {
    return [alert("bad", "The dashboard cannot be reached.", `Nothing here is newer than ${moment(connection.lost, "second")}. Trying again…`)];
  }
  return [
    [...tables.daemons.values()].map(({ name, live, lost, troubles }) => {
      if (lost) return alert("bad", `${name} has been down since ${moment(lost, "second")}.`, COSTS[name]);
      if (!live) return alert("building", `Catching up with ${name}…`, "");
      return troubles.map((trouble) => alert("held", `${name}:`, trouble));
    }),
    tables.facts.get("enabled") === false && alert("held", "Scheduling is stopped.", "No job starts until an admin starts it again."),
  ];
}

// Back and Forward return to where a page was scrolled, and to the link that was followed.
function arrive() {
  if (visit) visit.top = scrollY;
  if (!history.state) history.replaceState(Math.random(), "");
  visit = visits.get(history.state) ?? { top: 0 };
  visits.set(history.state, visit);
  if (!visit.top) forgetAnswers(); // They may be old. A page that was scrolled needs its height at once.
  draw();
  scrollTo(0, visit.top);
}

history.scrollRestoration = "manual";
addEventListener("hashchange", () => {
  arrive();
  const links = [...main.querySelectorAll("a")];
  (links.find((link) => link.href === visit.link) ?? main).focus({ preventScroll: true });
});
main.addEventListener("click", (event) => { visit.link = event.target.closest("a")?.href; });
main.addEventListener("input", draw);
main.addEventListener("click", (event) => event.target.closest("button, .bar") && draw());
main.addEventListener("focusin", (event) => event.target.matches(".bar") && drawSoon());
addEventListener("resize", drawSoon);
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
setInterval(() => main.classList.contains("stale") || drawSoon(), 1000);
follow(drawSoon);
arrive();
