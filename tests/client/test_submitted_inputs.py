"""What is said at submission of a job's staged files, and of those that it forgets."""

import pytest

from cobaltlike.client import Cluster, Fault, Job, _submitted_inputs
from cobaltlike.client._submitted_inputs import require_inputs, unstaged_warning
from cobaltlike.parsing.staged_files import MAX_ENTRIES

MANAGED = {"image_digest": "d", "kernel": "debian@1"}


@pytest.fixture
def spec(tmp_path, monkeypatch):
    for name in ("job.sh", "in put.dat", "data/1.csv", "other/1.csv", "solver"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.delenv("COBALTLIKE_SERVER", raising=False)
    monkeypatch.setattr(_submitted_inputs, "runs_on_head", lambda spec, _: spec["mode"] == "head")
    return {"outputdir": str(tmp_path), "command": str(tmp_path / "job.sh"), "mode": None}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"put": ["none"]}, "there is no /.*/none"),
        ({"put": ["*.none > x"]}, r"there is no /.*/\*.none"),
        ({"put": ["*/1.csv"]}, "would both be '1.csv'"),
        ({"put": ["data/$COBALT_ARRAY_INDEX.csv"], "array": "1-2"}, "there is no .*data/2.csv"),
        ({"put": ["a > b > c"], "user_hold": True}, "is not SOURCE or SOURCE > TARGET"),
        ({"get": ["*/../x"]}, "no name to go by"),
    ],
)
def test_an_input_that_is_sure_to_fail_is_refused(spec, fields, message):
    with pytest.raises(Fault, match=message):
        require_inputs(spec | fields)


@pytest.mark.parametrize(
    ("fields", "server"),
    [({"all_dependencies": [1]}, None), ({"user_hold": True}, None), ({}, "https://head")],
)
def test_an_input_that_may_yet_come_or_be_on_the_head_is_accepted(spec, fields, server):
    spec["put"] = ["/no/such/file"]
    require_inputs(spec | fields, server)
    with pytest.raises(Fault, match="there is no /no/such/file"):
        require_inputs(spec)


@pytest.mark.parametrize(
    ("script", "fields", "named"),
    [
        ("./solver <'in put.dat'", {}, "'solver', 'in put.dat';"),
        ('wc "$PWD"/data/*.csv', {}, "'data/*.csv';"),
        ('cat "$1"', {"args": ["in put.dat"]}, "'in put.dat';"),
        ("", {"args": ["-c", "sort --key=2 data/1.csv"]}, "'data/1.csv';"),
        ("uname -r >kernel.txt", {}, "the files here;"),
        ("cd /opt && make", {}, "the files here;"),
        ("./solver data/1.csv >other/x", {"put": ["data"], "get": ["other/*"]}, "'solver';"),
        ("# solver\nuname -r 2>&1 >/dev/null; echo $((2 * 3)) job.sh .", {}, None),
        ("./solver", {"mode": "head"}, None),
        ("./solver >out", {"put": ["sol*"]}, None),
    ],
)
def test_a_script_that_will_miss_files_is_warned_of_them(spec, script, fields, named):
    warning = unstaged_warning(spec | fields, MANAGED, script.encode(), "--")
    assert f"will not find {named}" in warning if named else warning is None


def test_an_entry_image_may_have_the_files(spec):
    assert unstaged_warning(spec, {"image_digest": None}, b"./solver", "--") is None


def test_one_text_is_not_taken_for_a_list(tmp_path):
    with pytest.raises(TypeError, match=r"get takes a list, as in \['out'\]"):
        Cluster(tmp_path).submit(Job("true", get="out"))


@pytest.mark.limit("Entries in a job's put, or in its get", "parsing.staged_files.MAX_ENTRIES")
@pytest.mark.parametrize("key", ["put", "get"])
def test_the_queue_manager_bounds_and_checks_the_entries(world, key):
    texts = [f"f{number}" for number in range(MAX_ENTRIES + 1)]
    for bad, message in ((texts, "at most 1,000"), ("f", "not a list"), (["a >"], "not SOURCE")):
        with pytest.raises(Fault, match=message):
            world.submit(**{key: bad})
    world.reach(world.submit(**{key: texts[1:]}), "done")
