"""Sizes, rates and ages."""

import pytest
from msgspec.structs import replace
from support.fakes import finish

from cobaltlike.console import excerpts, parts
from cobaltlike.console.handover import Tenure
from cobaltlike.faults import Fault


def daemon(site):
    return site.world.lives["console"].component


def on_disk(site):
    return sum(path.stat().st_size for path in site.world.folder.glob("consoles/n1/*"))


def begin(site, number):
    site.world.clock.rightNow += 0.001
    tenure = Tenure(number, str(number), "alice", 0)
    return finish(site.world.clock, daemon(site)._parts.begin("n1", tenure))


def test_a_node_stays_within_its_size_and_keeps_the_newest(make_site):
    site = make_site({"size": 64 << 10})
    jobids = []
    for _ in range(9):
        jobids.append(site.run())
        site.say("flood\n" * 2700 + "the end\n", wait_s=2)
        assert on_disk(site) <= 64 << 10
        site.end(jobids[-1])
    assert site.admin.get_console_log("n1", jobids[-6]).endswith("flood\nthe end\n")
    with pytest.raises(Fault, match="no record"):
        site.admin.get_console_log("n1", jobids[0])
    assert {path.stat().st_mode & 0o077 for path in site.world.folder.glob("consoles/**/*")} == {0}


@pytest.mark.limit("Bytes read from a console in a second", "console.session.MAX_RATE")
def test_a_flood_is_read_slowly_and_holds_up_no_other_node(make_site):
    site = make_site(nodes=2)
    site.say("x" * (64 << 10), wait_s=0)
    assert site.server.lines["n1"].waiting == b""
    site.say("x" * (1 << 20), wait_s=10)
    assert 9 <= 16 - len(site.server.lines["n1"].waiting) / (64 << 10) <= 11
    site.say("the other\n", "n2", wait_s=0)
    assert site.admin.get_console_log("n2").endswith("the other\n")


@pytest.mark.limit("Console text held while system is down", "console.node_console.MAX_HELD")
def test_only_the_newest_text_is_held(site):
    jobid = site.run()
    site.link.is_cut = True
    site.say("ab" + "x" * ((128 << 10) - 1), wait_s=5)
    site.link.is_cut = False
    assert site.admin.get_console_log("n1", jobid)[:2] == "bx"


@pytest.mark.limit("Text that console --log prints", "console.access.MAX_LOG")
def test_a_long_log_is_cut_at_its_start(make_site):
    site = make_site({"size": 128 << 20})
    daemon(site)._records.append("n1", "all", b"ab" + b"x" * ((4 << 20) - 1))
    assert site.admin.get_console_log("n1")[:2] == "bx"


@pytest.mark.limit("Keys sent to a console in one call", "console.access.MAX_KEYS")
def test_keys_in_one_call(site):
    (seat := site.attach(None)).type(b"x" * 4096)
    with pytest.raises(Fault, match="at most 4,096"):
        seat.type(b"x" * 4097)


@pytest.mark.limit("Terminals of one user on one console", "console.audience.MAX_ATTACHED")
def test_terminals_of_one_user(site):
    for _ in range(16):
        site.attach(None)
    with pytest.raises(Fault, match="limit of 16"):
        site.attach(None)


@pytest.mark.limit("Jobs whose console text a node keeps", "console.parts.KEPT_PARTS")
def test_parts_of_one_node(site):
    for number in range(parts.KEPT_PARTS + 1):
        begin(site, number)
    assert [part.group for part in daemon(site).db.parts_of("n1")] == list(range(1, 101))


@pytest.mark.limit("Lines saved from a failed boot", "console.excerpts.MAX_LINES")
@pytest.mark.limit("Characters in such a line", "console.excerpts.MAX_WIDTH")
def test_the_size_of_an_excerpt():
    text = "\n".join([*map(str, range(99)), "x" * 200, "y" * 201])
    lines = excerpts.last_lines(text.encode())
    assert lines == [*map(str, range(1, 99)), "x" * 200, "y" * 200 + "..."]


@pytest.mark.limit("Failed boots saved for one job", "console.excerpts.KEPT_FOR_JOB")
def test_a_job_keeps_its_first_failures_and_its_latest(site):
    jobid = site.run()
    for number in range(22):
        site.say("text\n")
        site.admin.keep_last_lines("n1", str(jobid), str(number))
    kept = [int(one["reason"]) for one in site.admin.get_console_excerpts(jobid)]
    assert kept == [*range(19), 21]


@pytest.mark.limit("Failed boots saved for one user", "console.excerpts.KEPT_FOR_USER")
def test_a_users_failures_push_out_only_their_own(site):
    part, own = begin(site, 1), daemon(site)
    own._records.append("n1", part.id, b"text")
    others = replace(part, jobid="0", owner=replace(part.owner, name="bob"))
    for one in (others, *(replace(part, jobid=str(number)) for number in range(1, 502))):
        finish(site.world.clock, own._excerpts.keep(one, "hung"))
    assert [len(site.admin.get_console_excerpts(jobid)) for jobid in range(3)] == [1, 0, 1]


@pytest.mark.limit("Days for which console text is kept", "console.state.KEPT_DAYS")
def test_old_parts_and_excerpts_are_removed_with_their_files(site):
    jobid = site.run()
    site.say("text\n")
    site.admin.keep_last_lines("n1", str(jobid), "hung")
    site.end(jobid)
    for days, left in ((89.9, 1), (0.2, 0)):
        site.world.clock.jump(days * 86400)
        finish(site.world.clock, daemon(site).clean_up())
        files = list(site.world.folder.glob("consoles/n1/*"))
        assert (len(site.admin.get_console_excerpts(jobid)), len(files)) == (left, 1 + left)


def test_a_disk_that_takes_no_text_is_reported(site):
    site.run()
    folder = site.world.folder / "consoles"
    folder.rename(folder.with_name("away"))
    folder.touch()
    site.say("lost\n", wait_s=61)
    assert (
        "cannot write to" in site.admin.get_health()["periodic_tasks"]["check_records"]["problem"]
    )
