// The steps of a node's deploy, and how far it has got. Only a node that is on its way has one.

import { h } from "./dom.js";
import { now } from "./model.js";
import { sign } from "./parts.js";
import { duration } from "./words.js";

// The name of each step, and what a node in it is doing.
const STEPS = {
  check: ["Check", "checking"], "power-off": ["Power off", "powering off"], "power-on": ["Power on", "powering on"],
  agent: ["Agent", "starting agent"], erase: ["Erase", "erasing"], write: ["Write", "writing"],
  configure: ["Configure", "configuring"], build: ["Build", "building"], boot: ["Boot", "booting"], prologue: ["Prologue", "preparing"],
};

export const deployDoing = ({ deploy }) => STEPS[deploy.steps[deploy.step]][1];

// From 0 to 1, with each step counted alike.
export const deployProgress = ({ deploy }) => (deploy.step + (deploy.fraction ?? 0.5)) / deploy.steps.length;

export function deploySteps(node) {
  const { deploy } = node;
  if (!deploy) return null;
  const step = (name, index) => {
    const title = h("b", sign(), STEPS[name][0]);
    if (index !== deploy.step) return h(index < deploy.step ? "li.good" : "li.ahead.waiting", title);
    if (node.phase === "failed") return h("li.bad", title, h("small", "failed"));
    return h("li.building", { "aria-current": "step", style: `--done:${100 * (deploy.fraction ?? 1)}%` },
      title, h("small", duration(now() - node.since)));
  };
  const news = [deploy.news && `${node.name} ${deploy.news}`, deploy.attempt > 1 && `Attempt ${deploy.attempt}`];
  return h("div.deploy", h("ol.steps", deploy.steps.map(step)), h("p.note", news.filter(Boolean).join(". ")));
}
