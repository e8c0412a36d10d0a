// The images that every user may have, and how long they take to deploy.

import { h } from "./dom.js";
import { byName } from "./model.js";
import { card, empty, heading, sign, table } from "./parts.js";
import { answered, ask, legend, meter, problem } from "./reports.js";
import { duration, moment, number } from "./words.js";

const REFRESH_S = 10;
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const COLUMNS = [["Image", "lead"], ["Record", "state"], ["Version", "number"], ["Size", "number"], ["Owner", "minor"], ["Added", "minor"],
  ["Builds", "number"], ["Deploy time", "wide"]];

const deployTime = (record) => record.build_seconds + record.boot_seconds;

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), UNITS.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${UNITS[power]}`;
}

export function imagesView(key, redraw) {
  return [
    heading("Images"),
    answered(ask("images", {}, REFRESH_S, redraw), (answer) => [
      answer.problem && problem(`managed images are not listed: ${answer.problem}`),
      card(null, answer.images.length ? listing(answer.images)
        : empty("No image is public", "Share one with everybody by ", h("code", "cobaltlike images share NAME --all"), ".")),
    ]),
  ];
}

function listing(images) {
  const longest = Math.max(0, ...images.flatMap((image) => image.pools.map(deployTime)));
  const row = (image) => [
    h("b", image.name), record(image.pools), image.version, image.version && size(image.size), image.owner, image.added ? moment(image.added) : null,
    number(image.pools.reduce((builds, one) => builds + one.builds, 0)),
    image.pools.filter((one) => one.boot_seconds !== null).map((one) => times(one, longest)),
  ];
  return [
    table(COLUMNS, images.toSorted((a, b) => byName(a.name, b.name) || b.version - a.version).map(row)),
    longest > 0 && legend([["write", "write"], ["boot", "boot"]]),
    h("p.note", "Times are medians of the latest deploys. An image with no version is a pair of boot entries. For your private images, run ", h("code", "cobaltlike images"), "."),
  ];
}

function record(pools) {
  const [kind, text] = pools.some((one) => one.last_failed > one.last_worked) ? ["bad", "failing"]
    : pools.some((one) => one.last_worked || one.boot_seconds !== null) ? ["good", "works"] : ["down", "never used"];
  return h(`span.badge.${kind}`, sign(), text);
}

function times(record, longest) {
  const { pool, build_seconds: write, boot_seconds: boot } = record;
  return h("div.amount",
    h("b", duration(deployTime(record))), write !== null && ` (write ${duration(write)}, boot ${duration(boot)})`, pool !== "default" && ` in ${pool}`,
    meter([["write", write], ["boot", boot]], longest));
}
