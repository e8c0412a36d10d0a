"""Runs in the guest of test_scopes.py: gives the forker its tasks, and prints how they ended."""

import json
import os
import socket
import subprocess
import time

WHERE = "grep -m1 -o 'cobalt-script-.*' /proc/self/cgroup; grep PPid /proc/$PPID/status"
HOG = "head -c 200000000 /dev/zero | tail -c 200000000 >/dev/null"
FORKS = "sh -c 'for n in $(seq 40); do sleep 100 & done'"


def ask(*request):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect("/run/site/forker.sock")
        connection.sendall(json.dumps(request).encode() + b"\n")
        replies = map(json.loads, connection.makefile())
        return next(reply for reply in replies if "ended" not in reply)["result"]


def start(name, body):
    task = {"name": name, "user": "ann", "argv": ["/bin/sh", "-c", f"{WHERE}; {body}"]}
    task |= {"env": {}, "cwd": "/", "stdin": None, "stderr": None, "umask": 0o022, "nodes": ["n"]}
    task |= {"stdout": f"/tmp/{name}", "log": f"/tmp/{name}.log", "walltime_s": 300, "grace_s": 1}
    ask("start", task)


def result(name):
    while (report := ask("report", name))["status"] is None:
        time.sleep(0.1)
    with open(f"/tmp/{name}.log") as log:
        report["log"] = log.read()
    with open(f"/tmp/{name}") as output:
        report["scope"], _, report["shepherd"] = output.read().split()
    return report


def run(name, body):
    start(name, body)
    return result(name)


def main():
    start("bystander", "until [ -e /tmp/go ]; do sleep 1; done")
    bodies = {"first": ":", "second": ":", "hog": HOG, "forks": f"{FORKS}; exit 0", "last": ":"}
    results = {name: run(name, body) for name, body in bodies.items()}
    subprocess.run(["systemctl", "restart", "cobaltlike-forker"], check=True)
    os.mknod("/tmp/go")
    results["bystander"] = result("bystander")
    os.rename("/usr/bin/systemd-run", "/usr/bin/away")
    start("unconfined", ":")
    while (report := ask("report", "unconfined"))["status"] is None:
        time.sleep(0.1)
    results["unconfined"] = report | {"has_run": os.path.exists("/tmp/unconfined")}
    print("RESULTS", json.dumps(results), flush=True)


if __name__ == "__main__":
    main()
