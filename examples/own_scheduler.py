"""Schedule jobs yourself, smallest first, with nothing but Python's xmlrpc.client.

Run it as an admin, with COBALTLIKE_SERVER set. It disables the built-in scheduler, starts jobs
until none is queued, and enables the scheduler again if it was.
"""

import http.client
import os
import socket
import time
import xmlrpc.client


class UnixTransport(xmlrpc.client.Transport):
    """Takes a URL's host for a component's name."""

    def make_connection(self, host: str) -> http.client.HTTPConnection:
        folder = os.environ.get("COBALTLIKE_SERVER", "/run/cobaltlike")
        connection = http.client.HTTPConnection(host)
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(f"{folder}/{host}.sock")
        return connection


system, queue_manager, scheduler = (
    xmlrpc.client.ServerProxy(f"http://{name}/RPC2", UnixTransport(), allow_none=True)
    for name in ("system", "queue-manager", "scheduler")
)
NEEDS = ["nodes", "queue", "walltime", "attrs", "where", "alike", "roles", "networks", "begin"]
QUEUED = dict.fromkeys(["jobid", "user", *NEEDS], "*") | {"state": "queued"}

was_enabled = scheduler.sched_status()
scheduler.disable()
try:
    while jobs := queue_manager.get_jobs([QUEUED]):
        scored = [job | {"utility_score": -job["nodes"]} for job in jobs]
        for jobid, nodes in system.find_job_location(scored, []).items():
            queue_manager.run_jobs([{"jobid": int(jobid)}], nodes)
            print(f"started {jobid} on {' '.join(nodes)}")
        time.sleep(0.5)
finally:
    if was_enabled:
        scheduler.enable()
