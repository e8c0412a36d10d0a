"""A sweep's results depend on its image's digest, its kernel options and its user data."""

import msgspec
import pytest

from cobaltlike.faults import Fault, Unavailable
from cobaltlike.sweep._daemons import Daemons
from cobaltlike.sweep._plan import Plan


def version(number, digest):
    return {"name": "deb", "version": number, "digest": digest}


@pytest.fixture
def sent(bench, monkeypatch):
    """The jobs' specs. The daemons get them with the default image and no user data."""
    specs = []

    def connect(component, *more):
        def call(method, *arguments):
            if method == "add_jobs":
                specs.append(dict(spec := arguments[0][0]))
                for key in ("kernel", "kerneloptions", "user_data"):
                    spec.pop(key, None)
                if "roles" in spec:
                    spec["roles"] = [role | {"kernel": None} for role in spec["roles"]]
            return bench.connect(component, *more).call(method, *arguments)

        return type("Connection", (), {"call": staticmethod(call)})

    monkeypatch.setattr("cobaltlike.sweep._daemons.Connection", connect)
    monkeypatch.setattr(Daemons, "check", lambda self, plan: None)
    return specs


def test_a_run_keeps_one_version_and_a_new_digest_redoes_it(bench, sent):
    bench.managed_images = [version(1, "a")]
    sweep = bench.write("image: deb\nparameters: {n: [1, 2]}\nmax_running: 1")
    bench.meanwhile = lambda: bench.managed_images.append(version(2, "a"))
    assert sweep.run().ok and sweep.run().ok
    assert [spec["kernel"] for spec in sent] == ["deb@1"] * 2
    bench.managed_images.append(version(10, "b"))
    assert "image_digest" in sweep.status().combinations[0].reason
    assert sweep.run().ok
    assert [spec["kernel"] for spec in sent[2:]] == ["deb@10"] * 2


def test_a_queues_image_is_pinned_too(bench, sent):
    bench.add_image_and_queue("deb", "own")
    bench.world.queue_manager.set_queues([{"name": "own"}], {"kernel": "deb"})
    bench.managed_images = [version(1, "a")]
    assert bench.write("queue: own").run().ok
    assert sent[0]["kernel"] == "deb@1"


def test_an_image_store_that_is_away_makes_nothing_stale(bench, sent):
    bench.managed_images = [version(1, "a"), version(2, "b")]
    sweep = bench.write("image: deb@1")
    assert sweep.run().ok and sent[0]["kernel"] == "deb@1"
    bench.managed_images = None
    with pytest.raises(Unavailable):
        bench.write("image: deb").run()


def test_kernel_options_and_user_data_are_sent_and_count(bench, sent):
    for options, data in [("a=1", "x"), ("a=1", "x"), ("a=2", "x"), ("a=2", "y")]:
        (bench.folder / "data").write_text(data)
        assert bench.write(f"kernel_options: {options}\nuser_data: data").run().ok
    found = [(spec["kerneloptions"], spec["user_data"]) for spec in sent]
    assert found == [("a=1", "x"), ("a=2", "x"), ("a=2", "y")]


@pytest.mark.parametrize(
    ("line", "words"), [("image: deb@x", "NAME@VERSION"), ("user_data: none", "cannot read")]
)
def test_a_mistake_names_its_line(bench, line, words):
    with pytest.raises(Fault, match=f"line 1.*{words}"):
        bench.write(line).run()


def test_a_plan_without_them_is_stored_as_before():
    request = {"nodes": 1, "queue": "q", "attrs": {}}
    plan = Plan({}, "r", (), request)
    assert list(msgspec.to_builtins(plan)) == ["parameters", "results", "steps", "request"]
    assert list(msgspec.to_builtins(plan.setup)) == ["image", "nodes", "queue", "attrs"]


def test_each_roles_image_is_pinned_and_its_digest_is_in_the_table(bench, sent):
    bench.managed_images = [version(1, "a"), {"name": "web", "version": 3, "digest": "w"}]
    assert bench.write("image: deb").run().rows()[0]["image_digest"] == "a"
    sweep = bench.write("image: deb\nroles: {client: 1, server: {image: web}}")
    assert sweep.run().rows()[0]["image_digest"] == "client=a server=w"
    assert [role.get("kernel") for role in sent[-1]["roles"]] == [None, "web@3"]
    bench.managed_images.append({"name": "web", "version": 4, "digest": "x"})
    assert "role_digests changed" in sweep.status().combinations[0].reason
