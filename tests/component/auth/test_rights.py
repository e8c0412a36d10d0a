"""Who may call what. A method that is not in RULES fails the test, so each new one is decided."""

import http.client
import itertools
import json
import os
import ssl
import time
import xmlrpc.client
from dataclasses import dataclass

import pytest
from support.lab import Lab

from cobaltlike.config.network import DAEMONS
from cobaltlike.config.settings import load_settings

ANN, BOB, SECRET = "daemon", "nobody", "s3cret"
RUNNING, WAITING = 1000, 1001
JOB = {"nodes": 1, "walltime": 5, "command": "/bin/true"}
ANNS = [{"jobid": RUNNING}, {"jobid": WAITING}]
ALL = [{"name": "*"}]


@dataclass
class Rule:
    """What happens when Bob calls with these arguments, which are aimed at what is Ann's."""

    outcome: str
    arguments: tuple = ()


def anyone(*arguments):
    return Rule("answered", arguments)


def owner(*arguments):
    return Rule("denied", arguments)


def unseen(*arguments):
    return Rule("empty", arguments)


ADMINS = Rule("for admins")

EVERY_DAEMON = {
    **dict.fromkeys(["ping", "get_name", "get_implementation", "get_statistics"], anyone()),
    **dict.fromkeys(["listMethods", "get_changes", "get_health"], anyone()),
    "methodHelp": anyone("ping"),
    "save": ADMINS,
}
RULES = {
    "service-location": {
        "locate": anyone("system"),
        "get_services": anyone(ALL),
        "add_token": owner(ANN),
        "get_tokens": unseen([{"user": ANN}]),
        "revoke_tokens": unseen([{"user": ANN}]),
        **dict.fromkeys(["register", "unregister", "check_token"], ADMINS),
        **dict.fromkeys(["get_token_users", "set_expiries"], ADMINS),
    },
    "queue-manager": {
        "get_jobs": anyone([{"jobid": "*", "envs": "*", "path": "*"}]),
        "get_history": anyone([{"jobid": WAITING, "envs": "*"}]),
        "get_job_columns": anyone([{"jobid": "*", "envs": "*", "path": "*"}]),
        "get_record": owner(RUNNING),
        "resubmit_job": owner(RUNNING, "key"),
        "get_queues": anyone(ALL),
        "get_timelines": anyone([RUNNING, WAITING]),
        "get_usage": anyone(0, 2e9, ["user"]),
        "get_projects": anyone(),
        "get_quotas": anyone(ANN),
        **dict.fromkeys(["set_quotas", "set_user_reservations"], ADMINS),
        **dict.fromkeys(["check_queue_members", "put_reservation_queue", "mail_user"], ADMINS),
        "set_project": owner("anns", {"add_members": [BOB]}),
        "set_default_project": owner("anns", ANN),
        **dict.fromkeys(["add_project", "del_project", "choose_project", "project_ids"], ADMINS),
        "add_jobs": owner([JOB | {"user": ANN}]),
        "set_jobs": owner(ANNS, {"user_hold": False}),
        "del_jobs": owner(ANNS),
        "renew_jobs": owner(ANNS),
        "adjust_job_scores": owner(ANNS, "-1"),
        **dict.fromkeys(["add_queues", "set_queues", "del_queues", "set_jobid"], ADMINS),
        **dict.fromkeys(["preempt_jobs", "define_user_utility_functions", "run_jobs"], ADMINS),
        **dict.fromkeys(["preempt_runs", "requeue_jobs"], ADMINS),
        "delete_each": anyone([], False),  # Each name is refused by itself; see test_job_commands.
        "alter_each": anyone([]),
        **dict.fromkeys(
            ["start_jobs", "find_active_jobs", "find_queue", "jobs_with_image"], ADMINS
        ),
        **dict.fromkeys(["open_reservation_queue", "retire_reservation_queue"], ADMINS),
        **dict.fromkeys(["check_job", "extend_run", "decline_job", "lease_job"], ADMINS),
    },
    "scheduler": {
        **dict.fromkeys(["sched_status", "get_estimates", "check_reservations"], anyone()),
        **dict.fromkeys(["get_next_res_id", "get_next_cycle_id", "get_forecast"], anyone()),
        **dict.fromkeys(["delegate_scheduling", "end_delegation"], ADMINS),
        "explain_job": anyone(WAITING),
        "get_reservations": anyone(ALL),
        "test_job": owner(JOB | {"user": ANN}),
        "extend_job": owner(RUNNING, 60),
        "set_reservations": owner(ALL, {"defer": True}),
        "del_reservations": owner(ALL),
        "add_reservations": owner([{"name": "b", "start": 2e9, "duration": 60, "nodecount": 1}]),
        "release_reservations": owner(ALL),
        "get_free_times": owner({"nodecount": 1, "duration": 60}, ANN),
        "get_reservation_notices": owner(ANN),
        **dict.fromkeys(["enable", "disable"], ADMINS),
        **dict.fromkeys(["set_res_id", "set_cycle_id", "force_res_id", "force_cycle_id"], ADMINS),
    },
    "system": {
        **dict.fromkeys(["get_node_status", "get_queue_assignments", "get_images"], anyone()),
        **dict.fromkeys(["get_resources", "get_partitions", "get_leases"], anyone(ALL)),
        **dict.fromkeys(["get_backfill_windows", "get_hardware"], anyone()),
        **dict.fromkeys(["inspect_nodes", "allow_erase", "get_unknown_machines"], ADMINS),
        **dict.fromkeys(["get_entry_images", "may_download", "poll_agent_task"], ADMINS),
        "find_nodes": anyone("name != node01"),
        "get_node_types": anyone(),
        "get_node_history": anyone("node01"),
        "check_forker": anyone(),
        "hidden_images": ADMINS,
        "report_panic": ADMINS,
        "log_deletion": ADMINS,
        "get_process_groups": anyone([{"env": "*"}]),
        "get_location_statistics": anyone("node01"),
        "validate_job": anyone({"nodecount": 1, "time": 5}),
        "verify_locations": anyone(["node01"]),
        "find_queue_equivalence_classes": anyone({}, ["default"]),
        "interactive_job_complete": owner(RUNNING),
        "get_access": owner(RUNNING),
        "invite_to_job": owner(RUNNING, [BOB]),
        "set_job_power": owner(RUNNING, ["node01"], "off"),
        "reimage_job_nodes": owner(RUNNING, ["node01"]),
        **dict.fromkeys(["get_pilot_resources", "get_public_keys"], anyone()),
        **dict.fromkeys(["add_public_keys", "remove_public_keys"], anyone([])),
        "control_lease": owner(RUNNING, "power", ["off"]),
        "node_done_building": ADMINS,  # And for that node.
        **dict.fromkeys(["add_resources", "put_resources", "remove_resources"], ADMINS),
        **dict.fromkeys(["set_attributes", "remove_attributes", "set_queue_assignments"], ADMINS),
        **dict.fromkeys(["nodes_up", "nodes_down", "get_power", "set_power"], ADMINS),
        **dict.fromkeys(["find_job_location", "reserve_resources_until"], ADMINS),
        "set_queue_demand": ADMINS,
        **dict.fromkeys(["set_bookings", "set_protected_starts", "add_process_groups"], ADMINS),
        **dict.fromkeys(["check_requests", "list_images", "nodes_rebuild"], ADMINS),
        **dict.fromkeys(["allocate_nodes", "allocate_named_nodes", "release_allocations"], ADMINS),
        **dict.fromkeys(["signal_process_groups", "wait_process_groups"], ADMINS),
        **dict.fromkeys(
            ["start_run", "find_run", "set_run_walltime", "stop_run", "reap_run"], ADMINS
        ),
        "evict_run": ADMINS,
    },
}


@pytest.fixture(scope="module")
def lab():
    lab = Lab(tls=True)
    try:
        lab.start()
        private = {"user": ANN, "envs": {"KEY": SECRET}, "path": f"/bin:/{SECRET}", "walltime": 30}
        files = dict.fromkeys(["outputpath", "errorpath", "cobalt_log_file"], os.devnull)
        lab.reach(lab.submit("sleep 1000", **private, **files), "running")
        lab.submit(user_hold=True, **private)
        lab.queue_manager.add_project("anns", {"leads": [ANN]})
        window = {"start": time.time() + 9000, "duration": 600, "cycle": 86400}
        lab.scheduler.add_reservations([{"name": "r", "users": ANN, "nodecount": 1, **window}])
        yield lab
    finally:
        lab.close()


def call(connection, method, arguments, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    body = xmlrpc.client.dumps(tuple(arguments), method, allow_none=True)
    try:
        connection.request("POST", "/RPC2", body, headers)
        response = connection.getresponse()
        return response.status, xmlrpc.client.loads(response.read())[0][0]
    except xmlrpc.client.Fault as fault:
        return response.status, fault
    finally:
        connection.close()


def outcome(result):
    if not isinstance(result, xmlrpc.client.Fault):
        assert SECRET not in json.dumps(result)
        return "answered"
    words = result.faultString
    return "for admins" if "is for admins" in words else "denied" if "denied" in words else words


def state(lab):
    jobs = dict.fromkeys(["jobid", "state", "score", "walltime"], "*")
    return (
        lab.queue_manager.get_jobs([jobs]),
        lab.scheduler.get_reservations([{"name": "*", "start": "*"}]),
        lab.proxy("service-location").get_tokens([{"id": "*", "state": "*"}]),
        lab.system.get_node_status(),
    )


def test_every_method_has_a_rule(make_world):
    world = make_world(nodes=0, daemons=DAEMONS)
    for daemon in DAEMONS:
        assert set(world.called_by(BOB, daemon).listMethods()) == set(EVERY_DAEMON | RULES[daemon])


@pytest.mark.real
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run other users' jobs")
def test_every_method_keeps_to_its_rule(lab):
    settings, locator = load_settings(lab.folder / "cobaltlike.yaml"), lab.proxy("service-location")
    context = ssl.create_default_context(cafile=settings.network.files.authority)
    revoked, _, bobs = (locator.add_token(user) for user in ("root", ANN, BOB))
    locator.revoke_tokens([{"id": revoked["id"]}])
    node = lab.system.get_resources([{"name": "node02", "attributes": "*"}])[0]["attributes"]
    # Each failure comes from an address of its own, so that no refusal is the rate limit's.
    sources = (f"127.0.{number // 250 + 1}.{number % 250 + 1}" for number in itertools.count())
    before = state(lab)

    def over_tls(daemon, source):
        host, _, port = settings.network.endpoint(daemon)
        return http.client.HTTPSConnection(host, port, source_address=(source, 0), context=context)

    def as_node():
        callback, source = settings.system.callback, (node["address"], 0)
        return http.client.HTTPConnection(callback.address, callback.port, source_address=source)

    for daemon in DAEMONS:
        rules = EVERY_DAEMON | RULES[daemon]
        assert set(lab.proxy(daemon).listMethods()) == set(rules), "state a rule for each method"
        for method, rule in rules.items():
            asked = method, rule.arguments
            for token in (None, revoked["token"]):
                assert call(over_tls(daemon, next(sources)), *asked, token)[0] == 401, method
            assert call(over_tls(daemon, node["address"]), *asked)[0] in (401, 429), method
            _, result = call(over_tls(daemon, next(sources)), *asked, bobs["token"])
            if rule.outcome == "empty":
                assert result == [], method
            else:
                assert outcome(result) == rule.outcome, method
            if method != "node_done_building":
                assert "has no method" in outcome(call(as_node(), *asked)[1]), method
    assert outcome(call(as_node(), "node_done_building", ["node02"])[1]) == "answered"
    assert outcome(call(as_node(), "node_done_building", ["node03"])[1]) == "denied"
    assert state(lab) == before
