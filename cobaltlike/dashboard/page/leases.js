// What is leased from outside allocators.

import { h } from "./dom.js";
import { now, tables } from "./model.js";
import { badge, card, empty, heading, jobLink, table } from "./parts.js";
import { duration, folded } from "./words.js";

const LISTED = 200;
const COLUMNS = [["Lease", "lead"], ["State", "state"], ["Job", "minor"], ["User", "minor"], ["Nodes", "number"],
  ["Hosts", "hosts"], ["Since", "when"], ["News", "wide"]];

const isOver = (lease) => lease.state === "released" || lease.state === "lost";

export function leasesView() {
  const leases = [...tables.leases.values()].sort((a, b) => isOver(a) - isOver(b) || b.id - a.id);
  const row = (lease) => [
    [h("b", lease.id), " from ", lease.provider], badge(lease.state), lease.jobid && jobLink(lease.jobid), lease.user,
    lease.size, folded(lease.hosts), `${duration(now() - lease.since)} ago`, lease.reason,
  ];
  return [
    heading("Leases"),
    card(null,
      leases.length
        ? table(COLUMNS, leases.slice(0, LISTED).map(row))
        : empty("Nothing is leased", "A queue with a provider takes its hosts from an outside allocator. They show here."),
      leases.length > LISTED && h("p.note", `These are the first ${LISTED}. `, h("code", "cobaltlike leases"), " lists them all.")),
  ];
}
