"""A real HTCondor pool of two pretend machines, from Debian 13, as Debian 12 has none."""

import json
import os
import platform
import pwd
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from support.allocators import Allocator
from support.allocators.cache import installed, output_of
from support.lab import eventually
from support.namespace import Namespace

MACHINES = {"node1.test": "127.0.0.11", "node2.test": "127.0.0.12"}
COLLECTOR_PORT, CLOSED_PORT = 19618, 19619
SCHEDD = "pool@localhost"

#: All that a client on another host would know.
_CLIENT = """\
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
NETWORK_HOSTNAME = localhost
UID_DOMAIN = localhost
TRUST_DOMAIN = localhost
# The bindings are newer than the daemons, and cannot prove a user to them by a file.
SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS
SEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS
SEC_TOKEN_DIRECTORY = {folder}/tokens
"""
_POOL = """\
RELEASE_DIR = /usr
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = {folder}
LOCK = $(LOG)
RUN = $(LOG)
COLLECTOR_HOST = 127.0.0.1:{port}
SCHEDD_NAME = {schedd}
USE_SHARED_PORT = false
USE_PROCD = false
SEC_USE_FAMILY_SESSION = false
BASE_CGROUP =
MAIL = /bin/true
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE

SEC_PASSWORD_DIRECTORY = {folder}/keys
SEC_TOKEN_POOL_SIGNING_KEY_FILE = {folder}/keys/POOL
SEC_TOKEN_SYSTEM_DIRECTORY = {folder}/tokens
ALLOW_READ = */127.0.0.1
ALLOW_WRITE = $(ALLOW_READ)
ALLOW_DAEMON = $(ALLOW_READ)
ALLOW_NEGOTIATOR = $(ALLOW_READ)
ALLOW_ADMINISTRATOR = $(ALLOW_READ)

SUBMIT_REQUIREMENT_NAMES = Welcome
SUBMIT_REQUIREMENT_Welcome = JobBatchName =!= "ours-unwelcome"
SUBMIT_REQUIREMENT_Welcome_REASON = "not in this pool"

NUM_CPUS = 4
MEMORY = 4000
NUM_SLOTS_TYPE_1 = 1
SLOT_TYPE_1 = 100%
SLOT_TYPE_1_PARTITIONABLE = true
ENABLE_URL_TRANSFERS = false
RunBenchmarks = false

NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
UPDATE_INTERVAL = 1
SCHEDD_INTERVAL = 1
SCHEDD_MIN_INTERVAL = 1
SCHEDD_INTERVAL_TIMESLICE = 0.5
PERIODIC_EXPR_INTERVAL = 1
PERIODIC_EXPR_TIMESLICE = 0.5
# How soon a running job is told again of an edit that it has missed.
SCHEDD_JOB_QUEUE_NOTIFY_UPDATES = 1
# CLAIM_WORKLIFE keeps its default. At 0, the next job can be sent to a claim that has just ended.
"""
_MOUNT = """
folder=$1 root=$2
for name in passwd hosts; do mount --bind "$folder/$name" /etc/$name; done
for path in /etc/passwd /etc/group /etc/hosts /dev /proc /tmp; do
    mount --rbind $path "$root$path"
done
"""
_APT = """\
#clear APT::Update;
Dir::Etc::SourceList "{work}/sources.list";
Dir::Etc::SourceParts "{work}/none";
Dir::State "{work}";
Dir::State::Status "/dev/null";
Dir::Cache "{work}";
Acquire::Languages "none";
Acquire::Retries "3";
"""


class CondorPool(Allocator):
    """Its daemons run without a master, which starts them sooner and leaves them to us."""

    driver = "htcondor"
    user = "daemon"  # HTCondor takes no jobs from root, and every Debian has this account.

    def __init__(self):
        self.possible = {"nodes": 2, "attrs": {}}
        self.impossible = {"nodes": 1, "attrs": {"machines": "node9"}}
        self.folder = None
        self._daemons = {}

    def start(self):
        self._root = installed("condor-trixie-1", _install)
        self.folder = Path(tempfile.mkdtemp(prefix="condor-", dir="/tmp"))
        self.settings = {"condor_config": f"{self.folder}/pool.conf", "host_suffix": ".test"}
        self.env = {"HOME": f"{self.folder}/home"}
        self._write_files()
        self.namespace = Namespace()
        self.namespace.run("sh", "-ec", _MOUNT, "sh", self.folder, self._root)
        token = self.condor("token_create", "-identity", f"{self.user}@localhost")
        self._keep_private("tokens/ours", token)
        self._start("collector", "condor_collector", "-p", COLLECTOR_PORT)
        eventually(lambda: self._answers("status", "-collector"))
        self._start("schedd", "condor_schedd")
        for machine in MACHINES:
            self._start_machine(machine)
        eventually(lambda: self._answers("status", "-schedd", "-af", "Name"))
        self._start("negotiator", "condor_negotiator")
        eventually(lambda: self._free_machines() == set(MACHINES))

    def close(self):
        if self.namespace:
            self.namespace.close()
        for process, _ in self._daemons.values():
            process.communicate()
        if self.folder:
            shutil.rmtree(self.folder)

    def listing(self):
        wanted = "JobStatus != 3 && JobStatus != 4 && Crowd =!= true"
        names = "ClusterId,ProcId,JobStatus,RemoteHost"
        jobs = self.condor("q", "-allusers", "-constraint", wanted, "-json", "-attributes", names)
        return json.loads(jobs or "[]")

    def revoke(self):
        if self.listing():
            self.condor("rm", "-constraint", "Crowd =!= true", "-reason", "revoked by the admin")

    @contextmanager
    def outage(self):
        """The schedd stands still, and clients are sent to a closed port so that they fail fast."""
        self.signal("schedd", "STOP")
        ad = self.folder / "spool/.schedd_classad"
        true = ad.read_text()
        ad.write_text(re.sub(r"(127\.0\.0\.1[:-])\d+", rf"\g<1>{CLOSED_PORT}", true))
        try:
            yield
        finally:
            ad.write_text(true)
            self.signal("schedd", "CONT")

    @contextmanager
    def schedd_crashed(self):
        """Its shadows die with it, as they do when its host goes down."""
        process, pid = self._daemons["schedd"]
        self.signal("schedd", "STOP")
        self.namespace.run("sh", "-c", f"kill -KILL $(cat /proc/{pid}/task/*/children) {pid}")
        process.communicate()
        try:
            yield
        finally:
            self._start("schedd", "condor_schedd")
            eventually(lambda: self._answers("q", "-totals"))

    @contextmanager
    def crowded(self, machines=tuple(MACHINES)):
        """An ordinary job has one of the four CPUs of each machine."""
        for machine in machines:
            self._submit_ordinary(machine)
        running = ["-constraint", "Crowd && JobStatus == 2", "-af", "ClusterId"]
        eventually(lambda: len(self.condor("q", *running).split()) == len(machines))
        try:
            yield
        finally:
            self.condor("rm", "-constraint", "Crowd")

    def _submit_ordinary(self, machine):
        self.condor(
            "submit",
            *("executable=/bin/sleep", "arguments=3600", "transfer_executable=false"),
            *("MY.Crowd=true", f'requirements=Machine=="{machine}"', "-queue", "1"),
        )

    def _free_machines(self):
        return set(
            self.condor(
                "status", "-constraint", 'Cpus == 4 && State == "Unclaimed"', "-af", "Machine"
            ).split()
        )

    def condor(self, command, *arguments):
        """What one of HTCondor's commands prints."""
        words = self._inside(f"condor_{command}", *arguments)
        return self.namespace.run(*words, stdin=subprocess.DEVNULL).stdout

    def signal(self, daemon, name):
        self.namespace.run("sh", "-c", f"kill -{name} {self._daemons[daemon][1]}")

    def _answers(self, command, *arguments):
        try:
            return self.condor(command, *arguments)
        except subprocess.CalledProcessError:
            return None

    def _inside(self, *command):
        entry = pwd.getpwnam(self.user)
        chroot = ["/usr/sbin/chroot", f"--userspec={entry.pw_uid}:{entry.pw_gid}", self._root]
        variables = [f"CONDOR_CONFIG={self.folder}/pool.conf", "PATH=/usr/bin:/usr/sbin"]
        return [*chroot, "/usr/bin/env", "-i", *variables, *command]

    def _start(self, name, *words):
        # A shell stays between, or nsenter would stop for good when the daemon is stopped.
        shell = ["sh", "-c", '"$@" >/dev/null & echo $!; wait', "sh"]
        process = self.namespace.start(*shell, *self._inside(*words, "-f"), stdout=subprocess.PIPE)
        self._daemons[name] = process, int(process.stdout.readline())

    def _start_machine(self, machine):
        own = {"NETWORK_HOSTNAME": machine, "EXECUTE": self.folder / machine}
        own["LOG"] = self.folder / "log" / machine
        self._start(machine, *(f"_CONDOR_{k}={v}" for k, v in own.items()), "condor_startd")

    def _write_files(self):
        folder = self.folder
        logs = [f"log/{machine}" for machine in MACHINES]
        for name in ("home", "keys", "log", "spool", "tokens", *MACHINES, *logs):
            (folder / name).mkdir()
            shutil.chown(folder / name, self.user)
        folder.chmod(0o755)
        self._keep_private("keys/POOL", os.urandom(32).hex())
        client = _CLIENT.format(folder=folder)
        (folder / "client.conf").write_text(client)
        pool = _POOL.format(folder=folder, port=COLLECTOR_PORT, schedd=SCHEDD)
        (folder / "pool.conf").write_text(client + pool)
        hosts = [f"127.0.0.1 localhost {platform.node()}"]
        hosts += [f"{ip} {name} {name.partition('.')[0]}" for name, ip in MACHINES.items()]
        (folder / "hosts").write_text("\n".join(hosts) + "\n")
        accounts = [
            (*entry[:5], folder / "home", "/bin/sh") if entry.pw_name == self.user else entry
            for entry in pwd.getpwall()
        ]
        (folder / "passwd").write_text("".join(":".join(map(str, one)) + "\n" for one in accounts))

    def _keep_private(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o600)
        shutil.chown(self.folder / name, self.user)


def _install(root):
    """Unpacking is enough, and takes seconds where a configured system takes minutes."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        for folder in ("lists/partial", "archives/partial", "none"):
            (work / folder).mkdir(parents=True)
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (work / "sources.list").write_text(f"deb [signed-by={keyring}] {_mirror()} trixie main\n")
        (work / "apt.conf").write_text(_APT.format(work=work))
        apt = ["apt-get", "-c", work / "apt.conf", "-qq"]
        output_of(*apt, "update", "--error-on=any")
        output_of(*apt, "install", "-d", "--no-install-recommends", "condor", "coreutils")
        with ThreadPoolExecutor(2) as pool:
            packages = work.glob("archives/*.deb")
            list(pool.map(lambda package: output_of("dpkg-deb", "-x", package, root), packages))
    for name in ("bin", "lib", "lib64", "sbin"):
        (root / name).symlink_to(f"usr/{name}")
    for name in ("dev", "proc", "tmp"):
        (root / name).mkdir()
    for name in ("group", "hosts", "passwd"):
        (root / "etc" / name).touch()


def _mirror():
    release = f"Release: {platform.freedesktop_os_release()['VERSION_CODENAME']}"
    targets = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    return output_of(*targets, release, "Component: main").split()[0]
