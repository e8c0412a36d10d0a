// Times, numbers and states as people say them.

import { byName, now } from "./model.js";

const TIME = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const formats = {
  minute: new Intl.DateTimeFormat(undefined, TIME),
  second: new Intl.DateTimeFormat(undefined, { ...TIME, second: "2-digit" }),
  day: new Intl.DateTimeFormat("en", { month: "short", day: "numeric" }),
  date: new Intl.DateTimeFormat("en", { weekday: "short", month: "short", day: "numeric" }),
};

export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
// A first word with a digit in it is a name, such as node03, and stays as it is.
export const capital = (text) => (/^\S*\d/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1));
export const day = (time) => formats.day.format(time * 1000);
export const clock = (time, to = "minute") => formats[to].format(time * 1000);
export const moment = (time, to) => `${new Date(time * 1000).toDateString() === new Date(now() * 1000).toDateString() ? "" : `${day(time)}, `}${clock(time, to)}`;

// As a date input has it.
export const dateValue = (time) => new Date(time * 1000).toLocaleDateString("sv");

export function period(from, to) {
  const date = (time) => `${formats.date.format(time * 1000)}, `;
  return `${date(from)}${clock(from)} to ${dateValue(from) === dateValue(to) ? "" : date(to)}${clock(to)}`;
}

export function duration(seconds) {
  const whole = Math.max(Math.round(seconds), 0);
  if (whole < 60) return `${whole}s`;
  const [large, small, names] =
    whole < 3600 ? [60, 1, "ms"] : whole < 86400 ? [3600, 60, "hm"] : [86400, 3600, "dh"];
  const rest = Math.floor((whole % large) / small);
  return `${Math.floor(whole / large)}${names[0]}${rest ? `\u00a0${rest}${names[1]}` : ""}`;
}

export function soon(time) {
  const left = time - now();
  if (left < 1) return "now";
  return `in ${duration(left < 120 ? left : Math.round(left / 60) * 60)}`;
}

// The family that gives a state its colour and its sign, and its name on the page.
const STATES = {
  free: ["free"], reserved: ["reserved"], building: ["building"], running: ["running"],
  cleaning: ["cleaning"], quarantined: ["bad"], down: ["down"],
  standby: ["standby"], erasing: ["erasing"], maintenance: ["reserved"], draining: ["draining", "going out of service"],
  added: ["good"], up: ["good"], recovered: ["good"], unavailable: ["bad"], power: ["building"], "node-failed": ["bad", "node failed"],
  queued: ["waiting"], user_hold: ["held", "held"], admin_hold: ["held", "held by admin"],
  dep_hold: ["held", "depends"], dep_fail: ["bad", "dependency failed"],
  starting: ["building", "building"], killing: ["cleaning", "stopping"],
  exiting: ["cleaning", "ending"], done: ["down", "ended"], completed: ["good"], failed: ["bad"],
  timeout: ["bad", "timed out"], deleted: ["down"], declined: ["down"],
  preempted: ["preempted", "pre-empted"],
  requested: ["waiting"], pending: ["waiting"], active: ["running"], releasing: ["cleaning"],
  released: ["good"], lost: ["bad"],
  off: ["free"], on: ["free"], warm: ["free"], checking: ["building"], cycling: ["building"],
  powering: ["building"], booting: ["building"], preparing: ["building"], ready: ["running"],
};

export const family = (state) => STATES[state]?.[0] ?? "down";
export const label = (state) => STATES[state]?.[1] ?? state;

// node01, node02, node03 as node01–03.
export function folded(names) {
  const runs = [];
  for (const name of names.toSorted(byName)) {
    const [, stem, digits] = name.match(/^(.*?)(\d*)$/s);
    const run = runs.at(-1);
    if (digits && run?.stem === stem && run.last && +run.last + 1 === +digits) run.last = digits;
    else runs.push({ stem, first: digits, last: digits });
  }
  const shown = runs.slice(0, 6).map(({ stem, first, last }) =>
    first === last ? stem + first : `${stem}${first}–${last}`);
  return shown.join(", ") + (runs.length > 6 ? ", …" : "");
}
