"""A dashboard that listens beyond loopback, in a network namespace of its own."""

import base64
import os
import subprocess
import sys

import pytest
from support.lab import PROGRAMS

from cobaltlike.config.settings import parse_settings
from cobaltlike.faults import Fault

GET = """
import http.client, ssl, sys, urllib.parse
url, authority = urllib.parse.urlsplit(sys.argv[1]), sys.argv[2]
connection = http.client.HTTPConnection(url.netloc)
if url.scheme == "https":
    context = ssl.create_default_context(cafile=authority)
    connection = http.client.HTTPSConnection(url.netloc, context=context)
connection.request("GET", url.path, headers={"Authorization": a} if (a := input()) else {})
print(connection.getresponse().status)
"""


def test_without_tls_it_refuses_to_listen_beyond_loopback(tmp_path):
    settings = parse_settings("dashboard: {listen: 0.0.0.0}", tmp_path / "test.yaml")
    with pytest.raises(Fault, match="needs TLS and tokens"):
        settings.required_dashboard()


@pytest.mark.real
def test_beyond_loopback_it_takes_tls_and_a_token(tmp_path, program):
    cobaltlike = PROGRAMS / "cobaltlike"
    apart = [program("unshare"), "--net", "sh", "-c", '"$0" link set lo up && exec "$@"']
    up = [cobaltlike, "lab", "up", tmp_path, "--nodes=1", "--set=dashboard.listen=0.0.0.0"]
    with subprocess.Popen([*apart, program("ip"), *up], stdout=subprocess.PIPE, text=True) as lab:

        def status(url, authorization=""):
            inside = [program("nsenter"), f"--target={lab.pid}", "--net", sys.executable, "-c"]
            command = [*inside, GET, url, tmp_path / "network/ca.pem"]
            done = subprocess.run(
                command, input=f"{authorization}\n", capture_output=True, text=True
            )
            return done.stdout.strip()

        try:
            ready = lab.stdout.readline()
            url = (tmp_path / "run/dashboard.url").read_text().strip()
            assert url.startswith("https://") and url in ready
            env = os.environ | {"COBALTLIKE_SERVER": str(tmp_path / "run")}
            token = subprocess.check_output(
                [cobaltlike, "token", "new"], env=env, text=True
            ).strip()
            basic = base64.b64encode(f"me:{token}".encode()).decode()
            assert status(url) == status(f"{url}metrics", "Bearer wrong") == "401"
            assert status(f"{url}metrics", f"Bearer {token}") == "200"
            assert status(f"{url}events", f"Basic {basic}") == "200"
            assert status(url.replace("https", "http")) == ""
        finally:
            lab.terminate()
    logs = "".join(path.read_text() for path in tmp_path.glob("log/*.log"))
    assert token not in logs and "Traceback" not in logs
