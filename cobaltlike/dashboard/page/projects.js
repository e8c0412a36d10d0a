// Each project against its quota, as `cobaltlike quota` has it.

import { h } from "./dom.js";
import { card, empty, facts, heading, sign } from "./parts.js";
import { answered, ask, fullMoment, meter } from "./reports.js";
import { duration } from "./words.js";

const REFRESH_S = 10;

const amount = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
const percent = (part) => `${Math.round(100 * part)}%`;

export function projectsView(key, redraw) {
  return [
    heading("Projects"),
    answered(ask("projects", {}, REFRESH_S, redraw), (projects) => (projects.length
      ? h("div.projects", projects.map(projectCard))
      : card(null, empty("There are no projects", "An admin adds one with ", h("code", "cobaltlike projects add NAME"), ".")))),
  ];
}

function projectCard({ name, members, groups, leads, ends, has_ended: hasEnded, use }) {
  const { fair_share: share, node_hours: hours, preemptable_nodes: apart } = use;
  return h("section.card", { key: name },
    h("h2", name, hasEnded && h("span.badge.down", sign(), "ended")),
    h("ul.list",
      quota("Nodes at once", use.nodes),
      quota("Jobs in the queue", use.jobs),
      quota(`Node hours in ${duration(use.period)}`, hours, hours.held >= 0.005 && `Running jobs and reservations hold ${amount(hours.held)} of these.`),
      (apart.used > 0 || apart.limit !== null) && quota("Pre-emptable nodes", apart)),
    facts([
      ["Fair share", `${percent(share.used)} of recent use${share.entitled === null ? "" : `, for a share of ${percent(share.entitled)}`}`],
      ["Members", [...members, ...groups.map((group) => `group ${group}`)].join(", ")], ["Leads", leads.join(", ")],
      [hasEnded ? "Ended" : "Ends", ends && fullMoment(ends)],
    ]));
}

function quota(title, { used, limit, left }, note) {
  const isFull = left === 0;
  return h("li",
    h("div", title, h("span.figure", isFull && [h("span.badge.held", "full"), " "], h("b", amount(used)), limit === null ? ", no limit" : ` of ${amount(limit)}`)),
    limit !== null && h("div.track", meter([[isFull ? "hold" : "run", used]], Math.max(used, limit))),
    note && h("p", note));
}
