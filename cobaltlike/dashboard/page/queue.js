// The queue, with search.

import { h } from "./dom.js";
import { estimateOf, jobs, waitingInOrder } from "./model.js";
import { badge, card, choice, empty, heading, jobLink, jobState, news, preemptable, table, timing } from "./parts.js";
import { duration, label, number } from "./words.js";

const PAGE = 100;
const COLUMNS = [["Job", "lead"], ["State", "state"], ["User", "minor"], ["Queue", "minor"], ["Nodes", "number"],
  ["Walltime", "number"], ["Image", "minor"], ["When", "when"], ["Why, or where", "wide"]];

const view = { search: "", part: "present", page: 0 };
const change = (changes) => Object.assign(view, { page: 0 }, changes);

export function queueView() {
  const { active, waiting, ended } = jobs();
  const parts = [["present", `Current (${number(active.length + waiting.length)})`], ["ended", `Ended (${number(ended.length)})`]];
  const found = matching(view.part === "ended" ? ended : [...active, ...waitingInOrder()]);
  const first = PAGE * (view.page = Math.min(view.page, Math.max(Math.ceil(found.length / PAGE) - 1, 0)));
  return [
    heading("Queue",
      h("input", { type: "search", value: view.search, placeholder: "Search: id, name, user, state, node…", "aria-label": "Search the jobs", oninput: (event) => change({ search: event.target.value }) }),
      choice("Which jobs", parts, view.part, (part) => change({ part }))),
    card(null, found.length ? jobTable(found.slice(first, first + PAGE)) : nothing(), found.length > PAGE && pager(first, found.length)),
  ];
}

export const jobTable = (shown) => table(COLUMNS, shown.map((job) => [
  jobLink(job.id, h("b", job.id), " ", h("span", { title: job.name }, job.name)), [badge(jobState(job)), " ", preemptable(job)], job.user, job.queue, number(job.nodes),
  duration(job.walltime_s), job.image, timing(job), news(job),
]));

// It has qstat's words beside the page's, and the name of each node in a range.
function searchable(job) {
  const run = job.intervals?.at(-1);
  return [
    job.id, job.name, job.user, job.queue, job.project, job.image, news(job), run?.requeued ? "" : run?.nodes.join(" "),
    job.state, job.outcome, label(jobState(job)), estimateOf(job)?.at_limit ? "maxrun_hold" : "",
    job.is_preemptable ? "preemptable pre-emptable" : "",
  ];
}

function matching(all) {
  const words = view.search.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return all;
  return all.filter((job) => {
    const text = searchable(job).join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
}

function nothing() {
  if (view.search.trim()) {
    const others = view.part === "present" && matching(jobs().ended).length;
    return empty("No job matches", others ? `${number(others)} of those that have ended would.` : "Try fewer words.");
  }
  if (view.part === "ended") return empty("No job has ended yet", "The latest ones will be listed here.");
  return empty("The queue is empty", "Submit a job with ", h("code", "qsub -n 1 -t 15 SCRIPT"), ".");
}

function pager(first, total) {
  const turn = (step, text, isOff) => h("button", { disabled: isOff, onclick: () => { view.page += step; scrollTo(0, 0); } }, text);
  return h("div.pager",
    h("span", `${number(first + 1)} to ${number(Math.min(first + PAGE, total))} of ${number(total)}`),
    h("div.choice", turn(-1, "Previous", !first), turn(1, "Next", first + PAGE >= total)));
}
