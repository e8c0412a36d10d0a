"""Reading a sweep file: what it means, and the mistakes that are named before any job."""

import pytest

from cobaltlike.faults import Fault
from cobaltlike.sweep._combinations import plans_of
from cobaltlike.sweep._file import SweepFile
from cobaltlike.sweep._inputs import Inputs

STEP = "steps: [{name: a, run: ./a}]"
FLOPS = """\
name: flops
parameters: {cluster: ALL, size: [1000, 2000]}   # ALL: every value of that node attribute
attrs: {cluster: "{cluster}"}
nodes: 1
walltime: "8:00:00"
results: results/{cluster}-{size}
steps:
  - {name: blas, put: [blas-src.tgz, build-blas], run: ./build-blas, get: [blas.tgz]}
  - {name: hpl, needs: [blas], put: [build-hpl], run: ./build-hpl, get: [hpl.tgz]}
"""


@pytest.fixture
def plans(tmp_path):
    def read(text, encoding="utf-8"):
        text = text if "steps:" in text else f"{text}\n{STEP}"
        (path := tmp_path / "my sweep.yaml").write_bytes(text.encode(encoding))
        attributes = {"cluster": ["east", "west"]}
        return plans_of(SweepFile(path), lambda queue: attributes, Inputs(tmp_path))

    return read


@pytest.mark.parametrize(
    ("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_each_combination_gets_a_request_and_a_folder(plans, ending, encoding):
    found = plans(FLOPS.replace("\n", ending), encoding)
    assert [plan.results for plan in found] == [
        f"results/{cluster}-{size}" for cluster in ("east", "west") for size in (1000, 2000)
    ]
    assert found[2].parameters == {"cluster": "west", "size": "1000"}
    request = {"queue": "default", "nodes": 1, "walltime": 480, "attrs": {"cluster": "west"}}
    assert found[2].request == request


def test_values_are_the_text_that_was_written(plans):
    values = ["1.10", "1.1", "010", "no", "8:00:00", "1e3", "null", "0x1F", "2027-01-01", "ALL"]
    found = plans("parameters:\n  v:\n" + "".join(f"  - {value}\n" for value in values))
    assert [plan.parameters["v"] for plan in found] == values


@pytest.mark.parametrize(
    ("written", "minutes"),
    [("8:00:00", 480), ("8:0:0", 480), ("1:30", 90), ("010", 10), ("90s", 1.5)],
)
def test_a_walltime_means_what_it_does_to_qsub(plans, written, minutes):
    assert plans(f"walltime: {written}")[0].request["walltime"] == minutes


def test_parameters_may_shape_the_job_and_its_files(plans, tmp_path):
    for name in ("in-[2].dat", "in-2.dat", "a.c", "b.c"):
        (tmp_path / name).touch()
    step = '{name: a, run: ./a, processes: "{n}", put: ["in-{v}.dat", "*.c"], get: "{{{v}}}*"}'
    (plan,) = plans(f'parameters: {{n: 3, v: "[2]"}}\nnodes: "{{n}}"\nsteps: [{step}]')
    assert (plan.request["nodes"], plan.steps[0].processes) == (3, 3)
    assert (plan.steps[0].put, plan.steps[0].get) == (("in-[2].dat", "a.c", "b.c"), ("{[[]2]}*",))


def test_a_step_comes_after_those_it_needs_and_otherwise_in_order(plans):
    steps = "[{name: c, run: x, needs: b}, {name: z, run: x}, {name: b, run: x}]"
    assert [step.name for step in plans(f"steps: {steps}")[0].steps] == ["z", "b", "c"]


@pytest.mark.parametrize("results", ["", "results: out/{v}", 'results: "{v}"'])
def test_no_value_leads_out_of_its_folder(plans, tmp_path, results):
    values = '["..", ".", "../../x", "/etc", "a/../..", "a", "a/b", "~", "$(id) \'x\'"]'
    folders = [tmp_path / plan.results for plan in plans(f"parameters: {{v: {values}}}\n{results}")]
    assert len({folder.resolve() for folder in folders}) == 9
    (parent,) = {folder.resolve().parent for folder in folders}
    assert parent.is_relative_to(tmp_path)


def test_the_default_folder_names_the_sweep_and_the_values(plans):
    assert plans("parameters: {a: 1, b: x y}")[0].results == "results/my-sweep/a=1,b=x y"


def steps(*entries):
    return "steps:\n" + "".join(f"  - {{run: x, {entry}}}\n" for entry in entries)


MISTAKES = [
    ("name: a\nwaltime: 5", "line 2: unknown key 'waltime'; did you mean 'walltime'?"),
    (steps("name: a, gets: b"), "line 2: steps: unknown key 'gets'; did you mean 'get'?"),
    ("steps: []", "list from 1 to 50 steps"),
    ("steps: [{name: a, run: ' '}]", "the command is missing"),
    (steps("name: a", "name: a"), "line 3: steps: there are two steps named 'a'"),
    (steps("name: ../a"), "'../a' is not a name"),
    (steps("name: blas", "name: b, needs: bls"), "no step 'bls'; did you mean 'blas'?"),
    (steps("name: a, needs: a"), "this is a cycle: a needs a"),
    (
        steps("name: a, needs: b", "name: b, needs: c", "name: c, needs: a"),
        "a needs b needs c needs a",
    ),
    (steps("name: a, get: ../x"), "'../x' is not a path within the step's folder"),
    (steps("name: a, get: /tmp/x"), "'/tmp/x' is not a path within"),
    ("parameters: {v: ../x}\n" + steps('name: a, get: "{v}"'), "'../x' is not a path within"),
    (steps("name: a, get: x.csv", 'name: b, get: "*.csv"'), "taken for an output of step a"),
    (steps("name: a, get: out", "name: b, get: out/x"), "taken for an output of step a"),
    (steps("name: a, get: a.log"), "taken for the log of step a"),
    (steps("name: a, put: ."), "'.' has no name to go by"),
    ("gather: x.cvs\n" + steps("name: a, get: x.csv"), "no step gets 'x.cvs'; did you mean"),
    ("parameters: {n: 1}\nsteps: [{name: a, run: 'x {n}'}]", 'write "$n" for {n}'),
    ("parameters: {block-size: 1}", "'block-size' cannot be the name of a variable"),
    ("parameters: {2d: 1}", "'2d' cannot be the name of a variable"),
    ("parameters: {PATH: /x}", "needs the variable PATH"),
    ("parameters: {COBALT_NODEFILE: x}", "needs the variable COBALT_NODEFILE"),
    ("parameters: {COBALTLIKE_SERVER: x}", "needs the variable COBALTLIKE_SERVER"),
    ("parameters: {cluster: all}", "write ALL for every value of the node attribute, or [all]"),
    ("parameters: {v: []}", "list one value or more"),
    ("parameters: {v: [1, 2, 1]}", "'1' is given twice"),
    ("parameters: {v: [[1, 2]]}", "expected a single value"),
    ('parameters: {v: "a\\nb"}', "is not one plain line"),
    ("parameters: {v: ALL.}", "write ALL for every value"),
    ("parameters: {v: \uff21\uff2c\uff2c}", "write ALL for every value"),
    ('parameters: {v: "\\ud800"}', "half of a character"),
    ("parameters: {clutser: ALL}", "no node has that; did you mean 'cluster'?"),
    (f"parameters: {{a: {[*range(101)]}, b: {[*range(100)]}}}", "10,100 combinations"),
    ("parameters: {a: [1, 2]}\nresults: out", "a=1 and a=2 would share the folder 'out'; give {a}"),
    ("parameters: {a: [1, 11], b: [1, 11]}\nresults: r{a}{b}", "would share the folder 'r111'"),
    ("parameters: {a: ''}\nresults: out/..{a}/x", "'out/../x' leaves the results folder"),
    ("parameters: {a: ''}\nresults: '{a}/x'", "'/x' leaves the results folder"),
    (f"parameters: {{a: {'x' * 300}}}", "too long for a folder's name"),
    ("parameters: {size: 1}\nresults: r/{sise}", "no parameter 'sise'; did you mean 'size'?"),
    ("parameters: {a: 1}\nresults: r/{a.__class__}", "no parameter 'a.__class__'"),
    ("results: r/{a", "{ has no partner"),
    ("parameters: {n: 1}\nnodes: {n}", "line 2: nodes: put quotes around"),
    ("parameters: {n: [1, x]}\nnodes: '{n}'", "'x' is not a whole number"),
    ("walltime: soon", "'soon' is not a length of time"),
    ("max_running: 0", "'0' is not 1 or more"),
    ("max_running_per: {cluster: 1}", "there is no parameter 'cluster'"),
    ("retries: 1000", "100 at most"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_named_with_its_line(plans, text, message):
    with pytest.raises(Fault, match=r"my sweep\.yaml line \d") as caught:
        plans(text)
    assert message in str(caught.value)


def test_inputs_that_would_overwrite_each_other_are_named(plans, tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("x", "sub/x"):
        (tmp_path / name).touch()
    with pytest.raises(Fault, match="x and sub/x would both be 'x' on the node"):
        plans(steps("name: a, put: [x, sub/x]"))
    with pytest.raises(Fault, match="'x' is also the output of a step that this one needs"):
        plans(steps("name: a, get: x", "name: b, needs: a, put: x"))
