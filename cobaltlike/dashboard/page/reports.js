// What the views that report are made of: questions to the daemons, forms, commands and meters.

import { h } from "./dom.js";
import { fetched, now } from "./model.js";
import { card, empty, sign } from "./parts.js";
import { capital, clock, day } from "./words.js";

export const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

// It is asked again each `period` seconds, for as long as a view draws it.
export const ask = (kind, question, period, redraw) =>
  fetched(`ask/${kind}?${new URLSearchParams(question)}`, Math.floor(now() / period), redraw);

export const problem = (text) => h("p.verdict.bad", { role: "alert" }, sign(), capital(text));

// An earlier answer is not shown once asking again has failed.
export const answered = ({ value, error }, draw) => (error ? problem(error) : value ? draw(value) : card(null, empty("Loading…")));

export const fullMoment = (time) => `${day(time)}, ${new Date(time * 1000).getFullYear()}, ${clock(time)}`;

export const field = (title, control) => h("label.field", h("span", title), control);

let copied = null;

export function command(line) {
  const copy = () => {
    copied = line;
    navigator.clipboard.writeText(line).catch(() => { copied = null; });
  };
  return h("div.command", h("code", line.split(/(?= -(?:-|\w ))/).map((words) => h("span", words))),
    h("button", { onclick: copy, onblur: () => { copied = null; } }, copied === line ? "Copied" : "Copy"));
}

// Each part is a class and an amount.
export const meter = (parts, whole) =>
  h("div.meter", parts.filter(([, amount]) => amount > 0).map(([kind, amount]) => h(`i.${kind}`, { style: `width:${(100 * amount) / whole}%` })));

export const legend = (kinds) => h("div.legend", kinds.map(([kind, text]) => h("span", h(`i.swatch.${kind}`), text)));
