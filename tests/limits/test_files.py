"""Scripts, settings, inventories, sweeps and logs."""

import json
from argparse import Namespace
from pathlib import Path
from types import SimpleNamespace

import pytest

from cobaltlike.cli.jobs._directives import read_directives
from cobaltlike.cli.lab import simulate
from cobaltlike.cli.nodes import _image_adding, _import
from cobaltlike.client._submitted_files import on_the_wire, read_script
from cobaltlike.config.reader import parse
from cobaltlike.config.secrets import Secret
from cobaltlike.faults import Fault
from cobaltlike.inventory.changes import Changes
from cobaltlike.inventory.formats import read_file
from cobaltlike.inventory.listing import BadInventory, Listing
from cobaltlike.parsing import fields
from cobaltlike.simulator import swf
from cobaltlike.sweep._combinations import plans_of
from cobaltlike.sweep._file import SweepFile
from cobaltlike.sweep._inputs import Inputs

SWF_JOB = "1 0 0 9 1 -1 -1 1 9"


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "file").write_text(text)
        return path

    return write


@pytest.mark.limit(
    "A job's script, unless it is a binary",
    "parsing.fields.MAX_SCRIPT",
    "client._submitted_files.MAX_SCRIPT",
)
def test_a_long_script(file, both_sides):
    both_sides(lambda size: read_script(str(file("#" * size))), "limit of 4 MiB")
    both_sides(lambda size: fields.script(on_the_wire(b"#" * size)), "limit of 4 MiB")


@pytest.mark.limit("The part of a script read for ``#COBALT``", "cli.jobs._directives.MAX_READ")
def test_the_end_of_a_long_script(file, most):
    def words(size):
        script = file("#".ljust(size - len(last := "\n#COBALT -t 120")) + last)
        return [directive.words for directive in read_directives(str(script))[0]]

    assert (words(most), words(most + 1)) == ([["-t", "120"]], [])


@pytest.mark.limit("Characters in a ``#COBALT`` line", "cli.jobs._directives.MAX_LINE")
def test_a_long_directive(file, both_sides):
    def read(size):
        return read_directives(str(file("#COBALT -h #".ljust(size))))

    both_sides(read, "line 1 is over the limit of 131,072 characters")


@pytest.mark.limit("Words in a script's ``#COBALT`` lines", "cli.jobs._directives.MAX_WORDS")
def test_many_directives(file, both_sides):
    def read(count):
        return read_directives(str(file("#COBALT -h\n#COBALT" + " -h" * (count - 1))))

    both_sides(read, "line 2: .* limit of 5,000 words")


@pytest.mark.limit("Settings, an inventory, a sweep's file or CSV", "config.reader.MAX_BYTES")
def test_a_large_file(file, both_sides):
    both_sides(
        lambda size: read_file(file("n1 a\n#".ljust(size, "x")), "genders"), "limit of 4 MiB"
    )


@pytest.mark.limit("Nesting of any YAML file", "config.reader.MAX_DEPTH")
def test_deep_yaml(both_sides):
    both_sides(lambda depth: parse("[" * depth + "]" * depth, Path("f")), "limit of 100")


@pytest.mark.limit("Characters in a secret", "config.secrets.MAX_LENGTH")
def test_secrets(file, both_sides, most):
    secret = both_sides(lambda size: Secret(str(file("x" * size + "\n")), Path()), "limit of 4,096")
    assert len(secret.reveal()) == most


@pytest.mark.real
@pytest.mark.limit("Nodes in an inventory", "inventory.listing.MAX_NODES")
def test_nodes(file, both_sides):
    both_sides(lambda count: read_file(file(f"n[1-{count}]"), "genders"), "limit of 50,000 nodes")


@pytest.mark.limit("Its names and values, with ranges expanded", "inventory.listing.MAX_VALUES")
def test_values(both_sides):
    def fill(count):
        listing, blanks = Listing(Path("f")), dict.fromkeys(map(str, range(999)))
        for values in [blanks] * (count // 1000) + [{}] * (count % 1000):
            listing.extend("n1", values)

    both_sides(fill, "limit of 1,000,000 names and values")


@pytest.mark.limit("Nesting of its groups, or of one value", "inventory.yaml_nodes.MAX_DEPTH")
@pytest.mark.parametrize(
    ("outer", "key", "inner"), [("%s", "nodes", "[n1]"), ("n1: {b: %s}", "a", "1")]
)
def test_deep_inventories(file, both_sides, outer, key, inner):
    def read(depth):
        return read_file(file(outer % (f"{{{key}: " * depth + inner + "}" * depth)), "yaml")

    both_sides(read, "limit of 16")


@pytest.mark.limit("Its problems that are reported at once", "inventory.listing.MAX_PROBLEMS")
def test_problems(file, most):
    def problems(count):
        with pytest.raises(BadInventory) as caught:
            read_file(file("-bad a\n" * count), "genders")
        return caught.value.problems

    assert len(problems(most)) == most
    *reported, last = problems(most + 1)
    assert (reported, last[-33:]) == (problems(most), "stopped reading after 50 problems")


@pytest.mark.limit("The changes of one import, as JSON", "cli.nodes._import.MAX_REQUEST_BYTES")
def test_a_large_import(both_sides, most, monkeypatch):
    def apply(size):
        changes = Changes(specs=[{"a": "x" * (size - len('[{"a": ""}]'))}])
        monkeypatch.setattr(_import, "plan", lambda *arguments: changes)
        _import._apply(Listing(Path("f")), Namespace(up=False, queue=None))

    sent = []
    system = SimpleNamespace(call=lambda method, specs: sent.append(len(json.dumps(specs))) or [])
    monkeypatch.setattr(_import, "Connection", lambda name: system)
    both_sides(apply, "limit of 15 MiB")
    assert max(sent) == most


def names(count):
    return [f"a{number}" for number in range(count)]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        pytest.param(
            lambda count: {"parameters": {"a": names(count)}},
            "the limit is 10,000",
            marks=[
                pytest.mark.real,
                pytest.mark.limit("A sweep's combinations", "sweep._file.MAX_COMBINATIONS"),
            ],
        ),
        pytest.param(
            lambda count: {"parameters": dict.fromkeys(names(count), 1), "results": "r"},
            "may have 50 parameters",
            marks=pytest.mark.limit("Its parameters", "sweep._file.MAX_PARAMETERS"),
        ),
        pytest.param(
            lambda count: {"steps": [{"name": name, "run": "x"} for name in names(count)]},
            "1 to 50 steps",
            marks=pytest.mark.limit("Its steps", "sweep._file.MAX_STEPS"),
        ),
        pytest.param(
            lambda count: {"steps": [{"name": "a", "run": "x", "get": names(count)}]},
            "may each list 100",
            marks=pytest.mark.limit("Entries in a step's list", "sweep._file.MAX_PATHS"),
        ),
        pytest.param(
            lambda count: {"retries": count},
            "100 at most",
            marks=pytest.mark.limit("Its ``retries``", "sweep._file.MAX_RETRIES"),
        ),
        pytest.param(
            lambda size: {"results": "r/é" + "x" * (size - 2)},
            "too long for a folder's name, which may take 255 bytes",
            marks=pytest.mark.limit(
                "Bytes in the name of a results folder", "sweep._combinations._MAX_NAME_BYTES"
            ),
        ),
    ],
)
def test_sweeps(file, both_sides, make, words):
    def plan(size):
        sweep = SweepFile(file(json.dumps({"steps": [{"name": "a", "run": "x"}]} | make(size))))
        return plans_of(sweep, lambda queue: {}, Inputs(sweep.folder))

    assert both_sides(plan, words)


@pytest.mark.limit("Jobs in an SWF log", "simulator.swf.MAX_JOBS")
def test_many_logged_jobs(file, monkeypatch):
    monkeypatch.setattr(swf, "MAX_JOBS", 3)
    assert len(swf.read(file(f"{SWF_JOB}\n" * 3)).entries) == 3
    with pytest.raises(Fault, match="line 4: there are more than the limit of 3 jobs"):
        swf.read(file(f"{SWF_JOB}\n" * 4))


@pytest.mark.limit("Characters in a line of it", "simulator.swf.MAX_LINE")
def test_a_long_logged_line(file, both_sides):
    log = both_sides(lambda size: swf.read(file(f"{SWF_JOB:{size}}\n" * 2)), "limit of 65,536")
    assert len(log.entries) == 2


@pytest.mark.limit("Nodes in the simulator", "simulator.workload.MAX_NODES")
def test_a_large_machine(file, both_sides):
    def size(nodes):
        return simulate._machine_size(None, swf.read(file(f"; MaxProcs: {nodes}\n{SWF_JOB}")), "f")

    both_sides(size, "1,000,000 nodes at most")


@pytest.mark.limit("The script that builds an image", "imaging.limits.MAX_SCRIPT")
def test_the_script_that_builds_an_image(tmp_path, both_sides, most):
    def attempt(size):
        (script := tmp_path / "script").write_bytes(b"#" * size)
        return _image_adding._read_script(script)

    assert len(both_sides(attempt, "limit of 4M")) == most
