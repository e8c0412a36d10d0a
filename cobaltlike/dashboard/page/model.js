// The page's copy of the dashboard's tables, kept from its event stream.

const SILENCE_MS = 12000; // The dashboard sends something every 5 s.
const RETRY_MS = 1000;
const KEPT_ANSWERS = 20;
export const byName = new Intl.Collator("en", { numeric: true }).compare;

// A Map for each name. A table that has had no row yet is empty.
export const tables = new Proxy({}, { get: (made, name) => (made[name] ??= new Map()) });
// It is `current` from a stream's first event until that stream ends.
export const connection = { loaded: false, current: false, lost: null };

let skew = 0;
let versions = {};

// The dashboard's clock, which this computer's may differ from.
export const now = () => Date.now() / 1000 + skew;

export function follow(changed) {
  let source, timer, heard;
  const close = () => {
    source?.close();
    clearTimeout(timer);
    connection.current = false;
  };
  const lose = () => {
    close();
    connection.lost ??= heard ?? now();
    timer = setTimeout(open, RETRY_MS);
    changed();
  };
  const expect = () => {
    clearTimeout(timer);
    timer = setTimeout(lose, SILENCE_MS);
  };
  const hear = (event) => {
    expect();
    take(JSON.parse(event.data), event.type === "all");
    heard = now();
    changed();
  };
  function open() {
    close();
    if (document.hidden) return; // A browser has only six connections for all its tabs.
    source = new EventSource("events");
    source.addEventListener("all", hear);
    source.onmessage = hear;
    source.onerror = lose;
    expect();
    changed();
  }
  document.addEventListener("visibilitychange", open);
  open();
}

function take(news, isAll) {
  skew = news.now - Date.now() / 1000;
  if (isAll) {
    for (const name of Object.keys(tables)) {
      tables[name].clear();
      versions[name] = {};
    }
    Object.assign(connection, { loaded: true, current: true, lost: null });
  }
  for (const [name, key, row] of news.rows) {
    row === null ? tables[name].delete(key) : tables[name].set(key, row);
    versions[name] = {};
  }
}

const answers = new Map();

export const forgetAnswers = () => answers.clear();

// The `value` of the JSON at an address, or the `error`, and neither while it loads. When `version`
// changes it is fetched again, and the old value stays meanwhile. A failure is tried again.
export function fetched(url, version, redraw) {
  const answer = answers.get(url) ?? { due: 0 };
  answers.delete(url);
  answers.set(url, answer);
  if (answers.size > KEPT_ANSWERS) answers.delete(answers.keys().next().value);
  if (!answer.isLoading && (answer.version !== version || answer.due < Date.now())) {
    Object.assign(answer, { version, isLoading: true });
    load(url).then(
      (value) => ({ value, error: null, due: Infinity }),
      (error) => ({ error: error.message, due: Date.now() + 3 * RETRY_MS }),
    ).then((outcome) => {
      Object.assign(answer, outcome, { isLoading: false });
      redraw();
    });
  }
  return answer;
}

async function load(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

// A function whose result is kept until its table changes.
function derived(table, work) {
  let version = null, result;
  return () => {
    if (version !== versions[table]) [version, result] = [versions[table], work()];
    return result;
  };
}

export const nodes = derived("nodes", () =>
  [...tables.nodes.values()].sort(
    (a, b) => !a.rack - !b.rack || byName(a.rack ?? "", b.rack ?? "") || byName(a.name, b.name),
  ),
);

export const racks = derived("nodes", () => {
  const found = new Map();
  for (const node of nodes()) {
    if (!found.has(node.rack)) found.set(node.rack, []);
    found.get(node.rack).push(node);
  }
  return [...found];
});

const ACTIVE = new Set(["starting", "running", "killing", "exiting"]);

export const jobs = derived("jobs", () => {
  const all = [...tables.jobs.values()].sort((a, b) => a.id - b.id);
  return {
    active: all.filter((job) => ACTIVE.has(job.state)),
    waiting: all.filter((job) => !ACTIVE.has(job.state) && job.state !== "done"),
    ended: all.filter((job) => job.state === "done").sort((a, b) => ended(b) - ended(a)),
    placed: all.filter((job) => job.intervals),
  };
});

export const ended = (job) => (job.ending ?? job.events.at(-1)).time;

const outlooks = derived("facts", () => {
  const forecast = tables.facts.get("forecast") ?? [];
  return new Map(forecast.flatMap((estimate) => estimate.jobs.map((id) => [id, estimate])));
});

export const isLive = (daemon) => connection.current && tables.daemons.get(daemon)?.live;

export const estimateOf = (job) =>
  job.state === "queued" && isLive("scheduler") ? outlooks().get(job.id) : undefined;

// Waiting jobs, those that should start first at the front.
export function waitingInOrder() {
  const rank = (job) => estimateOf(job)?.start ?? (job.state === "queued" ? 1e12 : 2e12);
  const ranked = jobs().waiting.map((job) => [rank(job), job]);
  return ranked.sort((a, b) => a[0] - b[0]).map(([, job]) => job);
}
