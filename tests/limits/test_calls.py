"""Connections, calls, jobs, queues and reservations."""

import json
from types import SimpleNamespace

import pytest
from support.accounts import books_of
from support.fakes import finish
from support.lines import Line, head
from support.world import ADMIN, user

from cobaltlike.component.rpc.connection_limits import ConnectionLimits
from cobaltlike.component.rpc.http_server import RpcServer
from cobaltlike.dashboard.api import Dashboard
from cobaltlike.dashboard.auth import LoopbackAuthenticator
from cobaltlike.dashboard.web import WebServer
from cobaltlike.faults import Fault
from cobaltlike.model.arrays import parse_array
from cobaltlike.model.jobs import JobState
from cobaltlike.model.lifecycle import Event
from cobaltlike.parsing.hostlists import members
from cobaltlike.queue_manager.jobs import specs as job_specs
from cobaltlike.queue_manager.jobs.job import Job, Run

ANN = user("ann")
JOB = {"nodes": 1, "walltime": 20, "command": "x", "outputdir": "/", "user_hold": True}


@pytest.fixture
def world(make_world):
    return make_world(nodes=1, daemons=["system", "queue-manager"], settings="providers: {far: {}}")


def keys(count):
    return {f"k{number}": "*" for number in range(count)}


@pytest.mark.limit("Connections to one listener", "component.rpc.connection_limits.MAX_IN_ALL")
def test_connections_in_all(both_sides):
    def fill(count):
        seats = ConnectionLimits()
        for number in range(count):
            seats.take(number, user(f"u{number}"))

    both_sides(fill, "limit of 8,192 connections")


@pytest.mark.limit("The headers of a request to the dashboard")
def test_the_dashboards_headers(world, most):
    def status(size):
        lines = [b"GET / HTTP/1.1", b"Host: localhost", b"A: " + b"x" * 9000]
        lines.append(b"B: ".ljust(size - sum(map(len, lines)), b"x"))
        web = WebServer(
            Dashboard(
                world.clock, dict.fromkeys(("system", "queue-manager", "scheduler"), world.system)
            ),
            LoopbackAuthenticator(),
        )
        server = SimpleNamespace(
            buildProtocol=lambda _: web.buildProtocol(SimpleNamespace(host="a"))
        )
        return Line(world, server, None).send(b"\r\n".join([*lines, b"", b""]))[9:12]

    assert (status(most), status(most + 1)) == ("200", "400")


@pytest.mark.limit("Calls in a JSON-RPC batch", "component.rpc.jsonrpc.MAX_BATCH")
def test_batches(world, most):
    def answer(count):
        body = json.dumps([{"jsonrpc": "2.0", "id": 1, "method": "get_name"}] * count).encode()
        server = RpcServer(world.clock, world.lives["system"].dispatcher, lambda line: ADMIN)
        return Line(world, server, ADMIN).send(head(len(body)) + body)

    assert answer(most).count('"result"') == most
    assert "1 to 100 calls" in answer(most + 1)


@pytest.mark.limit("Bits in a whole number, with its sign")
def test_whole_numbers(world, most):
    top = 2 ** (most - 1)
    assert world.system.ping(-top, top - 1) == [-top, top - 1]
    for number in (-top - 1, top):
        with pytest.raises(Fault, match="does not fit in 64 bits"):
            world.system.ping(number)


@pytest.mark.limit("Characters in such a key", "parsing.queries.MAX_KEY_LENGTH")
def test_long_keys(world, both_sides):
    both_sides(lambda size: world.system.get_resources([{"k" * size: "*"}]), "limit of 64 char")


@pytest.mark.limit("Characters in a ``user`` argument", "component.auth.identity.MAX_USER")
def test_user_arguments(world, both_sides):
    both_sides(lambda size: world.system.nodes_up(["n1"], "u" * size), "limit of 128 char")


@pytest.mark.limit("The ``limit`` of ``get_history``", "queue_manager.history.search.MAX_LIMIT")
def test_history(world, both_sides):
    both_sides(lambda count: world.queue_manager.get_history([{}], count), "1 to 10,000")


@pytest.mark.real
@pytest.mark.limit("Rows of ``get_usage``", "queue_manager.history.usage.MAX_ROWS")
def test_usage(world, both_sides, most):
    def by_node(count):
        db, end = books_of(world), Event(9, "exiting", "")
        run = Run(tuple(f"n{number}" for number in range(count)), placed=1, started=2)
        fields = {"state": JobState.DONE, "events": (end,), "ending": end, "runs": 1, "run": run}
        job = Job(id=1, user="ann", nodes=count, walltime_s=9, command="x", outputdir="/", **fields)
        finish(world.clock, db.write(lambda: db.history.put(1, job)))
        return world.queue_manager.get_usage(0, 99, ["node"])

    assert len(both_sides(by_node, "limit of 50,000 rows")[:-1]) == most


def weighing(size, **fields):
    """A job whose fields are so many bytes of JSON."""
    spec = JOB | {"args": [""] * 4, **fields}
    room = size - job_specs._size(job_specs._read(spec, ANN))
    return spec | {"args": ["x" * len(range(part, room, 4)) for part in range(4)]}


@pytest.mark.limit("A job's fields, as JSON", "queue_manager.jobs.specs.MAX_JOB_BYTES")
def test_a_jobs_size(world, both_sides):
    both_sides(lambda size: world.called_by(ANN).add_jobs([weighing(size)]), "may take 256 KiB")


@pytest.mark.limit("Jobs in one call", "queue_manager.jobs.specs.MAX_BATCH")
def test_jobs_in_a_call(both_sides):
    def read(count):
        return job_specs.read_submissions([JOB, JOB | {"array": f"2-{count}"}], ANN)

    both_sides(read, "at most 10,000 jobs")


@pytest.mark.limit("Their fields together", "queue_manager.jobs.specs.MAX_BATCH_BYTES")
def test_a_calls_size(both_sides):
    def read(size):
        whole = {"user": "ann", "queue": "default", "kernel": "default"}
        array = weighing(2**17, array="1-511", **whole)
        return job_specs.read_submissions([array, weighing(size - 511 * 2**17, **whole)], ANN)

    both_sides(read, "may take 64 MiB")


@pytest.mark.limit("Jobs in an array", "model.arrays.MAX_SIZE")
def test_arrays(both_sides):
    both_sides(lambda count: parse_array(f"1-{count}"), "limit of 10,000 jobs")


@pytest.mark.parametrize(
    ("field", "make", "words"),
    [
        pytest.param(
            "args",
            lambda size: ["é" + "x" * (size - 2)],
            "limit of 65,536 bytes",
            marks=pytest.mark.limit("One argument or variable", "parsing.fields.MAX_TEXT"),
        ),
        pytest.param(
            "envs",
            lambda size: {"A" * size: ""},
            "up to 256 characters",
            marks=pytest.mark.limit("Characters in a variable's name"),
        ),
        pytest.param(
            "jobname",
            lambda size: "é" * size,
            "up to 4,096 characters",
            marks=pytest.mark.limit(
                "Characters in a job name, path or value", "parsing.fields.MAX_LINE"
            ),
        ),
        pytest.param(
            "kerneloptions",
            lambda size: "x" * size,
            "limit of 1024 characters",
            marks=pytest.mark.limit(
                "Characters of kernel options", "parsing.fields.MAX_KERNEL_OPTIONS"
            ),
        ),
        pytest.param(
            "notify",
            lambda count: list(keys(count)),
            "limit of 20 addresses",
            marks=pytest.mark.limit(
                "Mail addresses of a job or a queue", "parsing.fields.MAX_MAILBOXES"
            ),
        ),
        pytest.param(
            "procs",
            int,
            "limit of 2,147,483,647",
            marks=pytest.mark.limit("A count, such as of processes", "parsing.fields.MAX_COUNT"),
        ),
        pytest.param(
            "walltime",
            lambda seconds: f"{seconds}s",
            "limit of ten years",
            marks=pytest.mark.limit("A length of time", "parsing.durations.MAX_S"),
        ),
    ],
    ids=lambda value: value if str(value).isalpha() else "",
)
def test_a_jobs_field(world, both_sides, field, make, words):
    both_sides(lambda size: world.called_by(ANN).add_jobs([JOB | {field: make(size)}]), words)


@pytest.mark.limit("Characters in any other name")
def test_names(world, both_sides):
    both_sides(lambda size: world.queue_manager.add_queues([{"name": "q" * size}]), "up to 127 of")


@pytest.mark.limit("Attributes of a job or a node", "parsing.fields.MAX_ATTRIBUTES")
def test_attributes(world, both_sides):
    def wired(count):
        return {"mac": "02:00:00:00:99:01", "power": "rack"} | keys(count - 2)

    def add_node(count):
        world.system.add_resources([{"name": "n2", "attributes": wired(count)}])
        world.system.nodes_up(["n2"])

    both_sides(add_node, "limit of 256")
    both_sides(lambda count: world.submit(attrs=wired(count), user_hold=True), "limit of 256")


@pytest.mark.limit("Nodes of a leased job", "system.allocation.validation.MAX_LEASED")
def test_leased_nodes(world, both_sides):
    def validate(count):
        return world.system.validate_job({"nodecount": count, "time": 20, "provider": "far"})

    both_sides(validate, "ask for 1 to 10000$")


@pytest.mark.limit(
    "The next job id that an admin may choose", "queue_manager.state.MAX_CHOSEN_JOB_ID"
)
def test_job_ids(world, both_sides, most):
    both_sides(world.queue_manager.set_jobid, "to 900000000")
    assert world.submit() == most


@pytest.mark.limit("Hosts in a range", "parsing.hostlists.MAX_HOSTS")
def test_hosts(both_sides, most):
    hosts = both_sides(lambda count: members(f"a,b,n[5-{2 * count}/2]"), "limit of 100,000 hosts")
    assert len(hosts) == most


@pytest.mark.limit("Characters in a name within a range", "parsing.hostlists.MAX_NAME")
def test_host_names(both_sides):
    both_sides(lambda size: members("n" * (size - 2) + "[1-10]"), "limit of 255 characters")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        pytest.param(
            lambda size: "0." + "1" * (size - 2),
            "may have 1,000 characters",
            marks=pytest.mark.limit("Characters in a formula", "parsing.formula.MAX_LENGTH"),
        ),
        pytest.param(
            lambda depth: "-" * (depth - 1) + "size",
            "nested 50 deep",
            marks=pytest.mark.limit("Nesting of a formula", "parsing.formula.MAX_DEPTH"),
        ),
        pytest.param(
            lambda count: f"max({'1,' * count})",
            "cannot take 20 arguments; it takes 2 to 19",
            marks=pytest.mark.limit("Arguments of ``min`` or ``max``"),
        ),
    ],
)
def test_formulas(world, both_sides, make, words):
    both_sides(lambda size: world.queue_manager.set_queues([{}], {"policy": make(size)}), words)


def repair(number, **fields):
    start = 1_800_000_010 + 10 * number
    return {"name": f"r{number}", "start": start, "duration": 5, "maintenance": True, **fields}


@pytest.mark.real
@pytest.mark.limit("Reservations", "scheduler.reservations.changes.MAX_RESERVATIONS")
def test_reservations(world, most):
    world.start("scheduler")
    world.add_nodes(nodes := [f"m{number}" for number in range(100)])
    *specs, last = (repair(number, partitions=nodes[number % 100]) for number in range(most + 1))
    assert len(world.scheduler.add_reservations(specs)) == most
    with pytest.raises(Fault, match="1,000 reservations at most"):
        world.scheduler.add_reservations([last])


@pytest.mark.limit("A reservation's cycle", "scheduler.reservations.changes._LONGEST_CYCLE_S")
def test_cycles(world, both_sides):
    world.start("scheduler")
    spec, add = repair(0, partitions="n1", timezone="UTC"), world.scheduler.add_reservations
    both_sides(lambda seconds: add([spec | {"cycle": seconds}]), "366 days at most")
