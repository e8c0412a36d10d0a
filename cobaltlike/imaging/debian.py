"""Builds a root tarball of this host's Debian release with mmdebstrap."""

import os
import platform
import re
import shlex
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from cobaltlike.faults import Fault
from cobaltlike.imaging import programs
from cobaltlike.imaging.scratch import scratch_folder
from cobaltlike.parsing.text import quoted

_PACKAGES = (
    "linux-image-amd64 initramfs-tools zstd e2fsprogs systemd-sysv systemd-resolved udev dbus "
    "libnss-myhostname openssh-server sudo iproute2 procps ca-certificates"
)
_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]+(:[a-z0-9]+)?([=/][A-Za-z0-9.+:~-]+)?")
_APT_SETTING = re.compile(r"^Acquire::(?:https?::|Check-).*\n", re.MULTILINE)
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_FINISH = Path(__file__).with_suffix(".sh")
# Or the initrd would wait for the build host's swap partition.
_NO_RESUME = (
    'mkdir -p "$1/etc/initramfs-tools/conf.d" && '
    'echo RESUME=none >"$1/etc/initramfs-tools/conf.d/resume"'
)
# systemd-resolved has replaced the file by then, and the user's script may need the network.
_HOST_DNS = 'rm -f "$1/etc/resolv.conf"; [ ! -e /etc/resolv.conf ] || cp /etc/resolv.conf "$1/etc/"'


def package_names(text: str) -> list[str]:
    """Of a list with commas or spaces."""
    names = text.replace(",", " ").split()
    for name in names:
        if not _PACKAGE.fullmatch(name):
            raise ValueError(f"{quoted(name)} is not the name of a Debian package")
    return names


def build(scratch: Path, packages: Sequence[str] = (), script: bytes | None = None) -> Path:
    """The tarball, in `scratch`. The script runs as root inside the new system."""
    command = [
        programs.find("mmdebstrap"),
        "--mode=unshare",  # For root too: its mounts then cannot outlive it.
        "--variant=apt",
        "--format=tar",
        "--architectures=amd64",
        f"--include={','.join([*_PACKAGES.split(), *packages])}",
        *_hooks(scratch, script),
    ]
    sources = _sources()
    tarball = scratch / "root.tar"
    with scratch_folder() as work, open(tarball, "xb") as output:
        work.chmod(0o711)  # mmdebstrap works under the user's subordinate ids.
        kept = {key: os.environ[key] for key in _PROXIES if key in os.environ}
        with subprocess.Popen(
            [*command, _release(), "-", "-"],
            stdin=subprocess.PIPE,
            stdout=output,
            env={**kept, "PATH": programs.search_path(), "TMPDIR": str(work)},
            cwd=work,
            umask=0o022,
            start_new_session=True,
        ) as mmdebstrap:
            _wait(mmdebstrap, sources)
    if mmdebstrap.returncode:
        advice = f"It needs about 2G of scratch space in {scratch.parent} (set TMPDIR for another)"
        if os.geteuid():
            advice += ", the package uidmap, and a range for you in /etc/subuid and /etc/subgid"
        raise Fault(f"mmdebstrap failed, and its reason is above. {advice}")
    return tarball


def _wait(mmdebstrap: "subprocess.Popen[bytes]", sources: str) -> None:
    """Only mmdebstrap can remove its files, so it gets the time for that when we are stopped."""
    try:
        mmdebstrap.communicate(sources.encode())
    finally:
        if mmdebstrap.poll() is None:
            os.killpg(mmdebstrap.pid, signal.SIGTERM)
            mmdebstrap.wait()


def _hooks(scratch: Path, script: bytes | None) -> list[str]:
    settings = scratch / "apt.conf"
    settings.write_text("".join(_APT_SETTING.findall(programs.run("apt-config", "dump"))))
    setup = [_upload(settings, "/etc/apt/apt.conf.d/99build-host"), _NO_RESUME]
    customize = []
    if script is not None:
        (scratch / "script").write_bytes(script)
        customize += [_HOST_DNS, *_run_inside(scratch / "script")]
    customize += _run_inside(_FINISH)
    return [
        *(f"--setup-hook={hook}" for hook in setup),
        *(f"--customize-hook={hook}" for hook in customize),
    ]


def _upload(file: Path, target: str) -> str:
    """This hook reads the file with the user's own ids, so it can stay private."""
    return shlex.join(["upload", str(file), target])


def _run_inside(file: Path) -> list[str]:
    inside = "/tmp/cobaltlike-script"
    run = f'chmod 700 "$1{inside}" && chroot "$1" {inside} </dev/null && rm -f "$1{inside}"'
    return [_upload(file, inside), run]


def _sources() -> str:
    form = "deb $(REPO_URI) $(RELEASE) $(COMPONENT)"
    only = ["Identifier: Packages", "Origin: Debian"]
    lines = programs.run("apt-get", "indextargets", "--format", form, *only).splitlines()
    if not lines:
        raise Fault("apt knows no Debian mirror; this needs a Debian host, after apt update")
    return "".join(f"{line}\n" for line in sorted(set(lines)))


def _release() -> str:
    return platform.freedesktop_os_release().get("VERSION_CODENAME", "stable")
