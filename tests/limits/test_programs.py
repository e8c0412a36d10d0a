"""Labs, other programs' output, and what is kept."""

import socket
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from support.fakes import FakeScripts, finish
from twisted.internet.defer import Deferred
from twisted.internet.error import ProcessDone
from twisted.python.failure import Failure

from cobaltlike.cli.lab import lab
from cobaltlike.client._remote import fanout, mpi
from cobaltlike.component.auth import audit_log
from cobaltlike.drivers import commands
from cobaltlike.drivers.power import PowerError, redfish_http
from cobaltlike.lab import generate_config
from cobaltlike.model.jobs import JobState
from cobaltlike.model.lifecycle import Event, recorded
from cobaltlike.providers.pilot.protocol import JsonSocket
from cobaltlike.queue_manager.execution.requeue import requeued
from cobaltlike.queue_manager.jobs.job import Job, RequeueCause, Run
from cobaltlike.queue_manager.mail import templates
from cobaltlike.system.leases import worker_client
from cobaltlike.system.nodes.site_scripts import SiteScripts


@pytest.mark.limit("Nodes in a lab", "lab.layout.MAX_NODES")
def test_a_labs_nodes(both_sides):
    both_sides(lambda count: lab._size(str(count)), "at most 10,000 nodes")


@pytest.mark.limit("Virtual machines in a lab", "lab.layout.MAX_GUESTS")
def test_a_labs_guests(both_sides):
    both_sides(
        lambda count: generate_config._rewired(None, generate_config.LabOptions(count, vm=True)),
        "at most 16",
    )


@pytest.mark.limit("Hosts in an MPI run", "client._remote.mpi.MAX_HOSTS")
def test_mpi_hosts(both_sides):
    both_sides(lambda count: mpi.MpiRun([None] * count, count, None, None), "may have 256 hosts")


@pytest.mark.limit("A stream in a ``Result``", "client._remote.fanout.MAX_KEPT_BYTES")
def test_a_commands_output(most):
    (kept := fanout.OutputTail()).add(b"a".ljust(most))
    assert (len(kept), kept[:1]) == (most, b"a")
    kept.add(b"z")
    assert (len(kept), kept[:1], kept[-1:]) == (most, b" ", b"z")


@pytest.mark.limit("A stream of a site's or a driver's program", "drivers.commands.MAX_OUTPUT")
def test_a_programs_output(most):
    def kept(text):
        (collector := commands._Collector(False)).childDataReceived(1, text.encode())
        collector.processEnded(Failure(ProcessDone(0)))
        return collector.finished.result.stdout

    assert kept(text := "a".ljust(most)) == text
    assert kept(f"{text}z") == f"{text[1:]}z"


@pytest.mark.limit(
    "Prologues, epilogues and hooks at once", "system.nodes.site_scripts.MAX_AT_ONCE"
)
def test_site_scripts(clock, most):
    scripts = SiteScripts((programs := FakeScripts(clock)).run, 300)
    for _ in range(most + 1):
        Deferred.fromCoroutine(scripts.run(["x"], {}))
    assert len(programs.calls) == most
    clock.advance(5)
    assert len(programs.calls) == most + 1


@pytest.mark.limit("A Redfish reply", "drivers.power.redfish_http.MAX_BODY")
def test_redfish_replies(clock, both_sides, most, monkeypatch):
    async def collect(size, keep):
        keep(b"{")
        keep(b" " * (size - 1))

    monkeypatch.setattr(redfish_http.treq, "collect", collect)
    body = both_sides(lambda size: finish(clock, redfish_http._body(size)), "of 1 MiB", PowerError)
    assert len(body) == most


@pytest.mark.limit("A provider's reply", "system.leases.worker_client.MAX_REPLY")
def test_providers_replies(most):
    def hear(size):
        worker, killed = worker_client._Worker("far"), []
        worker.transport, worker._kill = SimpleNamespace(write=len), lambda: killed.append(True)
        reply = worker.ask([])
        worker.outReceived(b"\n".rjust(size))
        return reply.called, killed, "limit of 16 MiB" in worker._last_words

    assert (hear(most), hear(most + 1)) == ((True, [], False), (False, [True], True))


@pytest.mark.limit("A message from a pilot's holder", "providers.pilot.protocol.MAX_BYTES")
def test_holders_messages(both_sides):
    def receive(size):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            line = JsonSocket(ours, 60)
            line._buffer.add(b" " * (size - 1))
            theirs.sendall(b"7\n")
            return line.receive()

    assert both_sides(receive, "limit of 1,048,576 bytes") == 7


@pytest.mark.limit("Events in a timeline", "model.lifecycle.MAX_EVENTS")
def test_timelines(most):
    events = tuple(Event(time, "queued", "") for time in range(most + 1))
    assert recorded((), *events[:-1]) == events[:-1]
    assert recorded((), *events) == (events[0], *events[2:])


@pytest.mark.limit("A job's earlier runs", "queue_manager.execution.requeue.MAX_EARLIER_RUNS")
def test_earlier_runs(most):
    events, kept = (Event(0, "queued", ""),), []
    job = Job(id=1, user="a", nodes=1, walltime_s=1, command="x", outputdir="/", events=events)
    for time in range(most + 1):
        job = replace(job, state=JobState.RUNNING, run=Run((), time))
        job = requeued(job, RequeueCause.OUTAGE, time, "")
        kept.append([run.placed for run in job.earlier])
    assert kept[-2:] == [list(range(most)), list(range(1, most + 1))]


@pytest.mark.limit(
    "Characters of a value in a mail", "queue_manager.mail.templates.MAX_VALUE_CHARS"
)
def test_long_text_is_cut(most):
    assert (templates._shown(text := "x" * most), templates._shown(f"{text}y")) == (
        text,
        f"{text}...",
    )


@pytest.mark.limit(
    "Characters of an argument in the admin log", "component.auth.audit_log._MAX_LENGTH"
)
def test_long_arguments_are_cut(most):
    names = ["x" * 96] * (most // 100)
    assert audit_log._shown("node_list", names) == repr(names) and len(repr(names)) == most
    assert (
        audit_log._shown("node_list", longer := ["y" * 97, *names[1:]]) == f"{longer!r:.{most}}..."
    )
