"""The commands of the users' tutorial, typed by an ordinary user of lab up --vm."""

import os
import re
import shlex
from textwrap import dedent

import pytest
from support.guest_lab import ANN, PATIENCE_S, build_debian
from support.lab import PROGRAMS

from cobaltlike.agent.image_file import decode

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(6 * PATIENCE_S)]

BUILD = "cobaltlike images build debian mine"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_the_tutorial_leads_to_a_result_and_a_saved_image(guest_lab, pytestconfig, tmp_path):
    page = (pytestconfig.rootpath / "docs/first-experiment.rst").read_text()
    up, export, build, *steps = map(dedent, re.findall(r"::\n\n((?:    .*\n)+)", page))
    assert up == "cobaltlike lab up ~/vm-lab --vm\n"
    assert export == "export COBALTLIKE_SERVER=~/vm-lab/run\n"

    # The guests' lab reaches no mirror, so the image is built outside it.
    options = shlex.split(build.removeprefix(BUILD), comments=True)
    tarball = build_debian(tmp_path / "debian.tar", *options)
    lab = guest_lab(None, "--set=console.quiet_time=1s")  # Keeps the console daemon.
    tarball = tarball.rename(lab.work / tarball.name)
    tarball.chmod(0o644)
    script = "".join([f"cobaltlike images add mine {tarball}\n", *steps])
    said = lab.command(ANN, "/bin/sh", "-ec", f"PATH={PROGRAMS}:$PATH\n{script}")
    print(said)

    promised = re.findall(r"#> (.*)", "".join([build, *steps]))
    assert [line for line in said.splitlines() if line in promised] == promised
    assert re.fullmatch(r"1,[1-9]\d+\n6,[1-9]\d+\n", (lab.work / "sizes.csv").read_text())
    assert "Linux version" in said or "login:" in said
    (saved,) = lab.folder.rglob("mine@2.*.image")
    with saved.open("rb") as file:
        assert any(b"vm.swappiness=10" in frame.unpacked() for frame in decode(file.read))
