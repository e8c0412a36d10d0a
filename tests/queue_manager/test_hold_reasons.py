def reasons(world, jobid):
    """As qstat and the dashboard have it."""
    (timeline,) = world.queue_manager.get_timelines([jobid])
    return {world.job(jobid)["reason"], timeline["held_for"]}


def test_a_dependant_names_the_parents_that_are_still_to_end(world):
    first, second = world.submit(seconds=10), world.submit(seconds=500, status=1)
    jobid, alice = world.submit(all_dependencies=[first, second]), world.called_by("alice")
    alice.set_jobs([{"jobid": jobid}], {"walltime": 30})
    assert reasons(world, jobid) == {f"waits for jobs {first}, {second}"}
    world.reach(first, "done")
    assert reasons(world, jobid) == {f"waits for job {second}"}
    world.reach(second, "done")
    alice.set_jobs([{"jobid": jobid}], {"walltime": 40})
    assert reasons(world, jobid) == {f"depends on job {second}: ended"}


def test_a_held_job_names_the_hold_that_is_in_its_way(world):
    parent = world.submit(seconds=10)
    jobid = world.submit(user_hold=True, all_dependencies=[parent])
    alice, job = world.called_by("alice"), [{"jobid": jobid}]
    world.queue_manager.set_jobs(job, {"admin_hold": True})
    for minutes in range(21, 230):  # More than its timeline keeps.
        alice.set_jobs(job, {"walltime": minutes})
    assert reasons(world, jobid) == {"held by alice"}
    alice.set_jobs(job, {"user_hold": False})
    assert reasons(world, jobid) == {f"waits for job {parent}"}
    world.reach(parent, "done")
    assert reasons(world, jobid) == {"held by root"}


def test_cobalts_qsub_gets_no_message_to_print_with_the_id(world):
    spec = world.spec(all_dependencies="77", message="*", warning="*")
    (job,) = world.called_by("alice").add_jobs([spec])
    assert (job["message"], job["warning"]) == (None, "depends on job 77, which does not exist")
