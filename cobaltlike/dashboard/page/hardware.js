// The kinds of node, and when some of one kind are free.

import { h } from "./dom.js";
import { byName, now, tables } from "./model.js";
import { card, empty, heading, table } from "./parts.js";
import { answered, ask, command, field, problem, zone } from "./reports.js";
import { capital, folded, moment, number, soon } from "./words.js";

const REFRESH_S = 15;

const view = { where: "", nodes: "1", time: "1h", queue: "default", image: "default" };

const describe = (kind) => Object.entries(kind.attributes).map((pair) => pair.join(" ")).join(", ") || "the others";

export function hardwareView(key, redraw) {
  const images = ask("images", {}, 4 * REFRESH_S, redraw);
  return [
    heading("Hardware"),
    answered(ask("hardware", {}, REFRESH_S, redraw), (kinds) => {
      if (!kinds.some((kind) => kind.nodes.length)) {
        return card(null, empty("There are no nodes yet", "An admin adds them with ", h("code", "cobaltlike nodes import"), "."));
      }
      return [answered(images, (listed) => finder(kinds, listed.images, redraw)), card("Kinds of node", kindTable(kinds))];
    }),
  ];
}

function finder(kinds, images, redraw) {
  const selectable = kinds.length > 1 ? kinds.filter((kind) => kind.where) : [];
  const names = selectable.find((kind) => kind.where === view.where)?.nodes ?? kinds.flatMap((kind) => kind.nodes);
  const plain = (values) => [...new Set(values)].sort(byName).map((value) => [value, value]);
  const options = {
    where: [["", "Any"], ...selectable.map((kind) => [kind.where, `${folded(kind.nodes)}: ${describe(kind)}`])],
    queue: plain(names.flatMap((name) => tables.nodes.get(name)?.queues ?? [])),
    image: plain(images.map((image) => image.name)),
  };
  const chosen = (name) => (options[name].find(([value]) => value === view[name]) ?? options[name][0])?.[0] ?? view[name];
  const wish = { nodes: view.nodes, time: view.time, where: chosen("where"), queue: chosen("queue"), image: chosen("image") };
  const onchange = (name) => ({ target }) => {
    view[name] = target.value;
    redraw();
  };
  const select = (title, name) => options[name].length > 1 && field(title,
    h("select", { name, key: options[name].join(), onchange: onchange(name) },
      options[name].map(([value, text]) => h("option", { value, selected: value === wish[name] }, text))));
  return [
    card("When are they free?", h("div.form",
      field("Nodes", h("input", { name: "nodes", type: "number", min: 1, value: view.nodes, onchange: onchange("nodes") })),
      field("For", h("input", { name: "time", placeholder: "90m, 2h, 1d", value: view.time, onchange: onchange("time") })),
      select("Kind", "where"), select("Image", "image"), select("Queue", "queue"))),
    answered(ask("free", { ...wish, zone }, REFRESH_S, redraw), ({ job, reservation }) => (job.refusal && !reservation.starts
      ? problem(job.refusal)
      : h("div.halves", card("As a job", asJob(job)), card("As a reservation", asReservation(reservation))))),
  ];
}

const when = (time) => (time < now() + 1 ? "Now" : `${moment(time)}, ${soon(time)}`);

function asJob({ start, reason, refusal, command: line }) {
  return [
    h("p.answer", start ? when(start) : "No estimate"),
    h("p.detail", capital(reason ?? refusal)),
    command(line),
    h("p.note", "This is for a user with no other jobs; ", h("code", "--test-only"), " gives your own start. To run a script, name it last and leave out ", h("code", "-I"), "."),
  ];
}

function asReservation({ starts, until, refusal, command: line }) {
  if (!starts) return [h("p.answer", "Not possible"), h("p.detail", capital(refusal))];
  if (!starts.length) return [h("p.answer", "No time fits"), h("p.detail", `No start up to ${moment(until)} has enough nodes free for so long.`)];
  const period = ({ first, last }) => {
    const from = first < now() + 1 ? "now" : moment(first);
    return last > until - 60 ? `from ${from} on` : last - first < 60 ? from : `from ${from} to ${moment(last)}`;
  };
  return [
    h("p.answer", when(starts[0].first)),
    h("p.detail", `It can start ${starts.map(period).join(", or ")}.`),
    command(line),
    refusal && h("p.note", `Not everybody may run this: ${refusal}`),
  ];
}

function kindTable(kinds) {
  const keys = [...new Set(kinds.flatMap((kind) => Object.keys(kind.attributes)))];
  const columns = [["Names", "lead"], ["Nodes", "number"], ["Free", "number"], ["Down", "number"], ["Next free", "minor"], ...keys.map((key) => [key, "hosts"])];
  const next = ([first]) => first && `${number(first.nodes)} ${first.time <= now() ? "any moment" : `at ${moment(first.time)}`}`;
  return [
    h("div.sideways", table(columns, kinds.map((kind) => [
      h("b", folded(kind.nodes)), number(kind.nodes.length), number(kind.free), number(kind.nodes.length - kind.in_service), next(kind.releases),
      ...keys.map((key) => (Object.hasOwn(kind.attributes, key) ? kind.attributes[key] : null)),
    ]))),
    !keys.length && h("p.note", "Nothing is known of their hardware yet. An admin has it read with ", h("code", "cobaltlike nodes inspect"), "."),
  ];
}
