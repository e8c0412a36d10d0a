"""What the dashboard costs with 1,000 nodes and 10,000 queued jobs, and with 20 pages open.

Run it in the environment of `scripts/test --real`, which has Chromium and Playwright.
"""

import os
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.browser import chromium
from support.lab import DAEMONS, Lab

from cobaltlike.client._connection import Connection

PAGES = 20
WATCH_S = 60
# Milliseconds from an action until the next frame has been drawn.
TIMED = """async action => {
    const began = performance.now();
    const search = document.querySelector("input");
    if (action.startsWith("#")) {
        await new Promise(done => { onhashchange = done; location.hash = action; });
    } else {
        search.value = action;
        search.dispatchEvent(new Event("input", {bubbles: true}));
    }
    await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - began;
}"""


def fill(lab):
    big = {"name": "big", "users": "nobody", "nodecount": 900, "duration": 3600}
    lab.scheduler.add_reservations([big | {"start": time.time()}])
    lab.reach(lab.submit("sleep 3000", nodes=100, walltime=60), "running")
    for batch in range(10):
        lab.submit(nodes=10 * batch + 5, walltime=30, array="1-1000", jobname=f"batch{batch}")


def counts(lab):
    """Each method's calls so far, and the dashboard's seconds of processor time."""
    calls = Counter()
    for name in DAEMONS:
        health = Connection(name, str(lab.folder / "run")).call("get_health")
        calls.update({method: sum(times["counts"]) for method, times in health["calls"].items()})
    fields = Path(f"/proc/{lab.pid('dashboard')}/stat").read_text().rpartition(")")[2].split()
    return calls, (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def watch(lab, title):
    calls, used_s = counts(lab)
    time.sleep(WATCH_S)
    later, later_s = counts(lab)
    print(f"{title}: {100 * (later_s - used_s) / WATCH_S:.2f}% of a core;", dict(later - calls))


def opened(browser, lab):
    page = browser.new_page()
    page.set_default_timeout(300_000)
    began = time.monotonic()
    page.goto((lab.folder / "run/dashboard.url").read_text())
    page.locator(".tile", has_text="10,000").wait_for()
    page.get_by_text("starts ~").first.wait_for()
    return page, time.monotonic() - began


def measure(lab, browser):
    watch(lab, "no jobs, no pages")
    fill(lab)
    opened(browser, lab)[0].close()  # By then the dashboard has caught up.
    watch(lab, "10,000 jobs, no pages")
    page, took_s = opened(browser, lab)
    print(f"a page loads in {took_s:.1f} s")
    for action in ("#/timeline", "#/usage", "#/", "#/queue", "batch9"):
        print(f"{action} shows in {page.evaluate(TIMED, action):.0f} ms")
    pages = [page, *(opened(browser, lab)[0] for _ in range(PAGES - 1))]
    watch(lab, f"10,000 jobs, {len(pages)} pages")
    began = time.monotonic()
    lab.submit(user_hold=True)
    pages[-1].locator(".tile", has_text="10,001").wait_for()
    print(f"a new job shows in the last page after {time.monotonic() - began:.1f} s")
    status = Path(f"/proc/{lab.pid('dashboard')}/status").read_text()
    print("peak memory:", status.partition("VmHWM:")[2].split()[0], "kB; load:", os.getloadavg())


def main():
    lab = Lab(nodes=1000, dashboard=True)
    try:
        lab.start()
        with chromium(shutil.which("chromium")) as browser:
            measure(lab, browser)
    finally:
        lab.close()


if __name__ == "__main__":
    main()
