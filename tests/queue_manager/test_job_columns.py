from support import unscheduled

from cobaltlike.timing.waiting import SLICE

world = unscheduled.world


def rows(blocks):
    return [
        dict(zip(block, row, strict=True))
        for block in blocks
        for row in zip(*block.values(), strict=True)
    ]


def test_columns_hold_what_get_jobs_gives_and_nothing_private_of_others(world):
    bob = world.called_by("bob")
    specs = [dict.fromkeys(["jobid", "user", "state", "envs", "args", "unknown"], "*")]
    assert bob.get_job_columns(specs) == []
    world.submit(envs={"TOKEN": "secret"}, array=f"1-{SLICE}")
    world.submit(envs={"OWN": "1"}, by="bob")
    jobs = rows(bob.get_job_columns(specs))
    assert jobs == bob.get_jobs(specs)
    assert [job["envs"] for job in jobs] == [None] * SLICE + [{"OWN": "1"}]
    assert bob.get_job_columns([{"envs": {"TOKEN": "secret"}}]) == []
