"""A sound call of every exposed method, for a busy world, and the places to spoil it in."""

from support.busy import LOCATOR, OWNER, PUBLIC_KEY

NOW = 1_800_000_000
RUNNING, LEASED, QUEUED, HELD = 1003, 1005, 1007, 1008
#: Stands for a name that no call has used before.
FRESH = "<fresh>"

_ATTRS = {"min_nodes": 1, "on_node_loss": "fail", "overflow": False, "location": "n[1-7]"}
_ALTERABLE = {
    "preemptable": False,
    "nodes": 1,
    "procs": 1,
    "walltime": 20,
    "queue": "default",
    "kernel": "default",
    "jobname": "a",
    "project": "p",
    "kerneloptions": "quiet",
    "mode": "script",
    "attrs": _ATTRS,
    "envs": {"A": "b"},
    "user_list": "ann",
    "user_hold": False,
    "notify": "ann",
    "all_dependencies": "1000",
    "outputpath": "o",
    "errorpath": "e",
    "cobalt_log_file": "l",
}
_FOR_ADMINS = {"admin_hold": False, "score": 1, "dep_frac": 0.5}
_QUOTA = {
    "max_nodes": 99,
    "max_jobs": 9999,
    "node_hours": 9e4,
    "period": "7d",
    "max_preemptable_nodes": 99,
}
_JOB = _ALTERABLE | {
    "user": OWNER,
    "command": "sleep",
    "args": ["5"],
    "path": "/bin",
    "umask": 18,
    "cwd": "/",
    "outputdir": "/work",
    "inputfile": "i",
    "submithost": "h",
    "submit_key": FRESH,
    "immediate": False,
    "keepalive": 600,
    "array": "",
    "geometry": None,
}
_QUEUE = {
    "state": "running",
    "priority": 1,
    "users": OWNER,
    "groups": "g",
    "mintime": 1,
    "maxtime": 600,
    "maxnodehours": 900,
    "cron": "* * * * *",
    "policy": "size",
    **dict.fromkeys(["maxqueued", "maxrunning", "maxuserjobs", "maxusernodes"], 99),
    **dict.fromkeys(["maxtotaljobs", "totalnodes", "maxleased"], 99),
    "kernel": "default",
    "adminemail": "ann",
    "provider": "far",
    "overflow": 10,
}
_WINDOW = {
    "start": NOW + 9000,
    "duration": 60,
    "cycle": 86400,
    "timezone": "UTC",
    "nodecount": 1,
    "partitions": "",
    "attrs": {"location": "n[2-6]"},
    "users": OWNER,
    "project": "p",
    "kernel": "default",
    "block_passthrough": False,
}
_PROJECT = {"members": [OWNER], "groups": ["g"], "leads": [OWNER], "share": 2, "ends": 2 * NOW}
_PROJECT |= {"max_nodes": 99, "max_jobs": 999, "node_hours": 9999, "period": 86400}
_AGAIN = {"queue": "default", "walltime": 20, "project": "p", "user_hold": True}
_NODE = {
    "functional": True,
    "scheduled": True,
    "state": "idle",
    "queue": "default",
    "attributes": {"address": "n9", "pool": "default", "action": "boot-default", "rack": 1},
}
_GROUP = {
    "key": FRESH,
    "jobid": 77,
    "user": OWNER,
    "location": ["n6"],
    "provider": None,
    "nodect": 1,
    "jobname": "a",
    "kernel": "default",
    "kerneloptions": "",
    "executable": "sleep",
    "args": ["5"],
    "env": {"A": "b"},
    "cwd": "/",
    "stdin": None,
    "umask": 18,
    "size": 1,
    "walltime": 20,
    "killtime": 1,
    "mode": "script",
    "queue": "default",
    "attrs": _ATTRS,
    "resid": 1,
    "runid": 1,
}
_SHAPE = {
    "nodecount": 1,
    "time": 20,
    "kernel": "default",
    "kerneloptions": "",
    "attrs": _ATTRS,
    "proccount": 1,
    "mode": "interactive",
    "queue": "default",
    "provider": "far",
    "overflow": 1,
}
_CANDIDATE = {
    "jobid": FRESH,
    "nodes": 1,
    "utility_score": 1,
    "walltime": 20,
    "queue": "default",
    "user": OWNER,
    "kernel": "default",
    "attrs": _ATTRS,
    "required": ["n6"],
    "forbidden": ["n2"],
}
_BOOKING = {
    "name": "r",
    "begins": NOW,
    "start": NOW + 9000,
    "end": NOW + 9999,
    "queue": "R.r",
    "image": "default",
    "users": [OWNER],
}
_SUMMARY = {"id": QUEUED, "user": OWNER, "queue": "default", "state": "queued", "nodes": 1}
_SUMMARY |= {"walltime_s": 1200, "submitted": NOW, "attrs": _ATTRS}
_PLACEMENT = {"job": _SUMMARY, "nodes": ["n6"], "resid": 1}
_RUN = {"key": FRESH, "user": OWNER, "location": ["n6"], "executable": "sleep", "walltime_s": 60}
_JOBS = [{"jobid": QUEUED, "user": "*", "state": "*", "location": "*", "est_start_time": "*"}]
_NODES = [{"name": "n6", "attributes": "*", "queue": "*"}]
_GROUPS = [{"id": "*", "jobid": RUNNING, "location": "*"}]
_COURSE = [{"name": "course", "users": "*", "start": "*"}]

_EVERY_DAEMON = {
    **dict.fromkeys(["get_name", "get_implementation", "listMethods"], ()),
    **dict.fromkeys(["get_statistics", "get_health"], ()),
    "ping": (1,),
    "methodHelp": ("ping",),
    "save": ("/state",),
    "get_changes": ("0:0:0", 0),
}
CALLS = {
    "queue-manager": _EVERY_DAEMON
    | {
        "add_jobs": ([_JOB | _FOR_ADMINS | {"score": 0, "dep_frac": None}],),
        "check_job": (_JOB,),
        **dict.fromkeys(["get_jobs", "get_job_columns", "renew_jobs"], (_JOBS,)),
        "get_record": (RUNNING,),
        "resubmit_job": (1000, "key", _AGAIN),
        "set_jobs": ([{"jobid": QUEUED}], _ALTERABLE | _FOR_ADMINS, OWNER),
        "adjust_job_scores": (_JOBS, "-1", OWNER),
        "preempt_jobs": (_JOBS, OWNER, False, "why"),
        "requeue_jobs": ([{"jobid": RUNNING}], OWNER, False, "why", False),
        "preempt_runs": ([{"job": _SUMMARY, "reason": "job 1"}],),
        "set_jobid": (5000, OWNER),
        "define_user_utility_functions": (OWNER,),
        "del_jobs": ([{"jobid": HELD, "user": "*"}], False, OWNER, "why"),
        "run_jobs": ([{"jobid": QUEUED}], ["n6"], OWNER, {str(QUEUED): 1}, 20),
        "start_jobs": ([_PLACEMENT], [{"name": "default", "state": "running"}]),
        "delete_each": ([HELD, "1000[]"], False, "why"),
        "alter_each": ([{"name": QUEUED, "updates": _ALTERABLE, "defer": True}],),
        "get_history": (
            [{"jobid": "*", "user": OWNER, "queue": "far", "latest_by": "jobid"}],
            9,
            9999,
        ),
        "get_usage": (0, 2 * NOW, ["user", "node", "month", "image"], "UTC"),
        "get_projects": (OWNER,),
        "add_project": (FRESH, _PROJECT),
        "set_project": ("p", _PROJECT | {"add_members": ["bob"], "remove_members": ["bob"]}),
        "set_default_project": ("p", OWNER),
        "del_project": ("spare",),
        "choose_project": (OWNER, "p"),
        "project_ids": (OWNER,),
        "get_quotas": (OWNER,),
        "set_quotas": ([OWNER, "*"], _QUOTA),
        "set_user_reservations": (
            [
                {
                    "name": "r",
                    "res_id": 9,
                    "start": NOW,
                    "duration_s": 60,
                    "nodes": ["n6"],
                    "owner": OWNER,
                }
            ],
        ),
        "check_queue_members": ("night", ["ann"]),
        "put_reservation_queue": ({"name": "R.fresh", "state": "running"}, None),
        "mail_user": (OWNER, "A subject", "A body"),
        "get_timelines": ([RUNNING],),
        "extend_run": (RUNNING, 1800, OWNER),
        "find_active_jobs": ([RUNNING],),
        "jobs_with_image": ("debian@1",),
        **dict.fromkeys(["find_queue", "retire_reservation_queue"], ("night",)),
        "open_reservation_queue": ("R.new", [OWNER], "default"),
        "lease_job": (_SUMMARY, {"name": "far", "provider": "far"}),
        "decline_job": (QUEUED, "no"),
        "add_queues": ([{"name": FRESH, **_QUEUE}], OWNER),
        "get_queues": ([{"name": "*", "users": "*"}],),
        "set_queues": ([{"name": "default"}], _QUEUE, OWNER),
        "del_queues": ([{"name": "night"}], False, OWNER),
    },
    "scheduler": _EVERY_DAEMON
    | {
        **dict.fromkeys(["enable", "disable"], (OWNER,)),
        **dict.fromkeys(["sched_status", "get_estimates", "get_forecast"], ()),
        **dict.fromkeys(["check_reservations", "get_next_res_id", "get_next_cycle_id"], ()),
        **dict.fromkeys(["set_res_id", "set_cycle_id", "force_res_id", "force_cycle_id"], (50,)),
        **dict.fromkeys(["delegate_scheduling", "end_delegation"], ("holder",)),
        "explain_job": (QUEUED,),
        "test_job": (_JOB,),
        "extend_job": (LEASED, 30),
        "add_reservations": (
            [{"name": FRESH, "queue": "q", "maintenance": False, **_WINDOW}],
            OWNER,
        ),
        "get_reservations": (_COURSE,),
        "get_free_times": ({"nodecount": 1, "duration": 3600, "where": "rack = 1"}, OWNER),
        "get_reservation_notices": (OWNER,),
        "set_reservations": (_COURSE, _WINDOW | {"defer": False}, OWNER),
        **dict.fromkeys(["del_reservations", "release_reservations"], (_COURSE, OWNER)),
    },
    "system": _EVERY_DAEMON
    | {
        **dict.fromkeys(["get_node_status", "get_queue_assignments", "get_images"], ()),
        **dict.fromkeys(["list_images", "get_pilot_resources", "get_backfill_windows"], ()),
        "add_process_groups": ([_GROUP],),
        "start_run": (_RUN,),
        "evict_run": ("key", False, "why", "requeued", 60),
        "stop_run": ("key", False, "why"),
        **dict.fromkeys(["find_run", "reap_run"], ("key",)),
        "log_deletion": (OWNER, 1000, "/work/1.cobaltlog", 18, "why"),
        "allocate_nodes": ([_PLACEMENT],),
        "allocate_named_nodes": (77, ["n6"], 60),
        "release_allocations": (["77"],),
        **dict.fromkeys(["get_entry_images", "get_unknown_machines"], ()),
        **dict.fromkeys(["get_hardware", "inspect_nodes", "allow_erase"], (["n6"],)),
        "may_download": ("token", "0" * 64, "127.0.0.1"),
        "poll_agent_task": (
            {"token": "t", "macs": ["02:00:00:00:99:99"], "hardware": {"cores": 1}},
        ),
        "nodes_rebuild": (["n6"], OWNER),
        **dict.fromkeys(["get_process_groups", "wait_process_groups"], (_GROUPS,)),
        "signal_process_groups": (_GROUPS, "SIGCONT", "why"),
        "set_run_walltime": ("key", 1800),
        **dict.fromkeys(["interactive_job_complete", "get_access"], (RUNNING,)),
        "invite_to_job": (RUNNING, ["nobody"], False),
        "get_public_keys": (),
        "add_public_keys": ([PUBLIC_KEY],),
        "remove_public_keys": ([],),
        "find_nodes": ("name != n1 and rack >= 1", ["n6"]),
        "get_node_types": (["rack"],),
        "get_node_history": ("n1",),
        "check_forker": (),
        "hidden_images": (OWNER, ["debian"]),
        "report_panic": ("n6", NOW),
        "node_done_building": ("n5",),
        "set_job_power": (RUNNING, ["n3"], "cycle"),
        "reimage_job_nodes": (RUNNING, ["n3"], "default"),
        "add_resources": ([{"name": FRESH, **_NODE, "scheduled": False}],),
        "put_resources": ([{"name": "n6", **_NODE}],),
        **dict.fromkeys(["get_resources", "remove_resources"], (_NODES,)),
        "set_attributes": (
            _NODES,
            {"attributes": {"mac": "020000000099", "power": "rack", "rack": 1}},
        ),
        "remove_attributes": (_NODES, ["rack"]),
        "nodes_down": (["n6"], OWNER, "why"),
        "nodes_up": (["n1"], OWNER, "why"),
        "set_queue_assignments": ("default:night", ["n6"], OWNER),
        "get_partitions": ([{"name": "*", "children": "*"}],),
        "get_location_statistics": ("n1:n2",),
        "get_leases": ([{"id": "*", "jobid": LEASED, "hosts": "*"}],),
        "control_lease": (LEASED, "power", ["on"]),
        **dict.fromkeys(["get_power", "verify_locations"], (["n6"],)),
        "set_power": (["n6"], "cycle", False, OWNER),
        "validate_job": (_SHAPE,),
        "check_requests": (
            [{"nodes": 1, "walltime_s": 1200, "image": "default", "attrs": _ATTRS}],
        ),
        "find_job_location": ([_CANDIDATE], [[["n2"], NOW + 9000]]),
        "reserve_resources_until": (["n6"], NOW + 9000, 77),
        "set_bookings": ({"n6": _BOOKING},),
        "set_queue_demand": ({"planned": {"n6": ["debian@1", NOW + 9000]}},),
        "set_protected_starts": ({"n6": NOW + 9000},),
        "find_queue_equivalence_classes": ({"r": "n1:n2"}, ["default"], []),
    },
    LOCATOR: _EVERY_DAEMON
    | {
        "register": ("scheduler", "https://127.0.0.1:8258"),
        **dict.fromkeys(["unregister", "locate"], ("system",)),
        "get_services": ([{"name": "*", "location": "*"}],),
        "add_token": (OWNER, 600, "label"),
        **dict.fromkeys(["get_tokens", "revoke_tokens"], ([{"id": "*", "user": OWNER}],)),
        "check_token": ("0" * 64,),
        "get_token_users": (0,),
        "set_expiries": ({OWNER: 4e9},),
    },
}
#: As the last step of a place: a key that the sound call does not have.
NEW_KEY = object()


def places(value):
    """Each value within this one, after the way to it."""
    if isinstance(value, dict):
        yield (NEW_KEY,), None
    if isinstance(value, dict | list | tuple):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield (step,), inner
            yield from (((step, *rest), found) for rest, found in places(inner))


def spoilt(value, place, new):
    """A copy with `new` in that place."""
    if not place:
        return new
    step, *rest = place
    if step is NEW_KEY:
        return value | (new if isinstance(new, dict) else {str(new): "*"})
    copy = dict(value) if isinstance(value, dict) else list(value)
    copy[step] = spoilt(value[step], rest, new)
    return copy
