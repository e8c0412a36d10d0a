"""A job runs its script as it was submitted, in a real lab."""

import os

import pytest
from support.lab import eventually


@pytest.fixture
def folder(lab, tmp_path):
    (folder := lab.work / tmp_path.name).mkdir()
    (folder / "beside").write_text("beside\n")
    return folder


def output(lab, jobid):
    return (lab.work / f"{jobid}.output").read_text()


@pytest.mark.parametrize("change", [lambda job: job.write_text("echo new"), os.unlink])
def test_a_waiting_job_keeps_its_script_and_finds_the_files_beside_it(lab, folder, change):
    script = lab.script('cat "$(dirname "$0")/beside"', f"{folder.name}/job.sh")
    jobid = lab.run("qsub", "-h", script).stdout.strip()
    change(script)
    lab.run("qrls", jobid)
    assert (lab.reach(jobid)["outcome"], output(lab, jobid)) == ("completed", "beside\n")
    assert set(os.listdir(folder)) <= {"beside", "job.sh"}


def test_each_job_of_an_array_keeps_it_through_an_edit_while_the_first_runs(lab, folder):
    wait = f"touch {folder}/up; until [ -e {folder}/go ]; do sleep 0.02; done"
    script = lab.script(f"{wait}\n{'#' * 20000}\necho old", f"{folder.name}/job.sh")
    first = int(lab.run("qsub", "--array", "1-3", script).stdout.strip("[]\n"))
    eventually((folder / "up").exists)
    script.write_text(script.read_text().replace("old", "new"))
    (folder / "go").touch()
    lab.run("cqwait", f"{first}[]")
    assert [output(lab, first + n) for n in range(3)] == ["old\n"] * 3
    assert sorted(os.listdir(folder)) == ["beside", "go", "job.sh", "up"]
