"""Writing images, and the partition tables that they get."""

import json
import random
import subprocess
from dataclasses import replace

import pytest
from support.agent_head import packed

from cobaltlike.agent.protocol import Action
from cobaltlike.lab.simulated_machine import DiskFault, FileDevice

MIB = 1 << 20
DATA = random.Random(1).randbytes(MIB // 2)
CONTENTS = DATA + bytes(MIB) + DATA + bytes(MIB)


@pytest.fixture
def sfdisk(program):
    def run(*arguments, script=""):
        command = [program("sfdisk"), *arguments]
        done = subprocess.run(command, input=script, capture_output=True, text=True, check=True)
        assert not done.stderr  # It complains there of a backup table that is wrong or misplaced.
        return done.stdout

    return run


def layout(sfdisk, file):
    assert "No errors detected" in sfdisk("--verify", file)
    table = json.loads(sfdisk("--json", file))["partitiontable"]
    return [(each["start"] * 512, each["size"] * 512) for each in table["partitions"]]


def disk_image(sfdisk, path, script):
    path.write_bytes(bytes(MIB) + CONTENTS + bytes(MIB))
    sfdisk("--quiet", path, script=script)
    return path.read_bytes()


@pytest.mark.parametrize("kind", ["tar", "filesystem"])
def test_image_lands_in_one_partition_with_its_gaps_zeroed(head, node, sfdisk, kind):
    node.fill()
    report = head.do(Action.WRITE, source=head.offer(packed(CONTENTS), kind))
    assert report["detail"] == "wrote the image to sda"
    assert node.files[0].read_bytes()[MIB : 4 * MIB] == CONTENTS
    assert layout(sfdisk, node.files[0]) == [(MIB, 6 * MIB)]
    assert set(node.files[1].read_bytes()) == {0xAA}


@pytest.mark.parametrize("label", ["gpt", "dos"])
@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((1, 2), [(MIB, MIB), (2 * MIB, 5 * MIB)]),
        ((2, 1), [(MIB, 2 * MIB), (3 * MIB, MIB)]),
    ],
)
def test_last_partition_grows_only_if_it_is_the_root(
    head, node, sfdisk, tmp_path, label, sizes, expected
):
    script = f"label: {label}\n2048,{sizes[0] * 2048}\n,{sizes[1] * 2048}\n"
    image = disk_image(sfdisk, tmp_path / "image", script)
    node.fill()
    assert head.do(Action.WRITE, source=head.offer(packed(image), "disk"))["progress"] == "done"
    assert layout(sfdisk, node.files[0]) == expected
    written = node.files[0].read_bytes()
    assert written[MIB : 4 * MIB] == CONTENTS
    assert written.count(b"EFI PART") == (2 if label == "gpt" else 0)


def test_damaged_partition_table_is_the_images_fault(head, node, sfdisk, tmp_path):
    image = bytearray(disk_image(sfdisk, tmp_path / "image", "label: gpt\n2048,2048\n"))
    image[1060] ^= 1
    report = head.do(Action.WRITE, source=head.offer(packed(image), "disk"))
    assert (report["blame"], report["detail"]) == (
        "image",
        "the image's partition table is damaged",
    )
    assert "holds no image" in head.do(Action.START)["detail"]


def test_whole_disk_image_does_not_fit_other_sectors(head, node, monkeypatch):
    monkeypatch.setattr(FileDevice, "sector", 4096)
    report = head.do(Action.WRITE, source=head.offer(packed(CONTENTS), "disk"))
    assert report["blame"] == "fit" and "sectors of 4096" in report["detail"]
    assert head.do(Action.WRITE, source=head.offer(packed(CONTENTS), "tar"))["progress"] == "done"
    assert node.files[0].read_bytes()[4096:4104] == b"EFI PART"


def test_gaps_of_an_erased_disk_are_skipped_on_the_first_attempt_only(head, node):
    def gap_after_write():
        with node.files[0].open("r+b") as disk:
            disk.seek(2 * MIB)
            disk.write(b"left")
        head.do(Action.WRITE, source=head.offer(packed(CONTENTS), "filesystem"), is_erased=True)
        return node.files[0].read_bytes()[2 * MIB :][:4]

    assert gap_after_write() == b"left"
    assert gap_after_write() == bytes(4)


def test_download_waits_for_the_store_and_resumes(head, node):
    head.mishaps += [503, ("cut", 1000), 403, ("cut", 600_000)]
    task = head.give(Action.WRITE, source=head.offer(packed(CONTENTS), "filesystem"))
    assert "waiting for the image store" in head.report(task, "waiting")["detail"]
    head.report(task, "done")
    bearer = f"Bearer {node.machine.token()}"
    assert head.downloads == [(at, bearer, "127.0.0.9") for at in (0, 0, 1000, 1000, 601_000)]
    assert node.files[0].read_bytes()[MIB : 4 * MIB] == CONTENTS


def test_token_is_not_sent_to_a_store_with_another_certificate(head, node):
    source = replace(head.offer(packed(CONTENTS), "tar"), pin="0" * 64)
    report = head.report(head.give(Action.WRITE, source=source), "waiting")
    assert "not the pinned one" in report["detail"]
    assert not head.downloads


@pytest.mark.parametrize("kind", ["tar", "filesystem", "disk"])
@pytest.mark.parametrize("damage", ["digest", "bit", "short", "gone"])
def test_damaged_image_leaves_nothing_to_start(head, node, sfdisk, tmp_path, kind, damage):
    file = packed(disk_image(sfdisk, tmp_path / "image", "label: gpt\n2048,2048\n"))
    source = head.offer(file, kind)
    assert head.do(Action.WRITE, source=source)["progress"] == "done"
    if damage == "digest":
        source = head.offer(file, kind, digest="0" * 64)
    elif damage == "bit":
        head.files[source.digest] = file[:9000] + bytes([file[9000] ^ 1]) + file[9001:]
    elif damage == "short":
        head.files[source.digest] = file[:-1]
    else:
        head.mishaps.append(410)
    report = head.do(Action.WRITE, source=source)
    assert report["blame"] == "image" and "damaged" in report["detail"]
    assert "holds no image" in head.do(Action.START)["detail"]


@pytest.mark.parametrize(
    ("fault", "needs", "blame", "cause"),
    [
        (DiskFault.NO_DISK, 0, "node", "the node has no disk"),
        (DiskFault.READ_ONLY, 0, "node", "every disk is read-only (sda, sdb)"),
        (DiskFault.IO_ERROR, 0, "node", "disk sda failed: input/output error"),
        (None, 20 * MIB, "fit", "disk sdb is too small: it has 16M, and the image needs 20M"),
    ],
)
def test_unusable_disk_is_named_as_the_cause(head, node, fault, needs, blame, cause):
    node.machine.faults = {fault}
    report = head.do(Action.WRITE, source=head.offer(packed(CONTENTS), "tar"), needs=needs)
    assert (report["blame"], report["detail"]) == (blame, cause)


@pytest.mark.parametrize(("needs", "blame"), [(8 * MIB, "fit"), (MIB, "image")])
def test_nothing_is_written_past_the_partition(head, node, needs, blame):
    source = head.offer(packed(bytes(6 * MIB) + b"x"), "filesystem")
    assert head.do(Action.WRITE, source=source, needs=needs)["blame"] == blame
    assert node.files[0].read_bytes()[MIB:] == bytes(7 * MIB)


def test_a_paused_write_fetches_nothing_until_a_reply_lets_it_go_on(head, node):
    source = head.offer(packed(CONTENTS), "filesystem")
    task = head.give(Action.WRITE, source=source, is_paused=True)
    head.until(lambda: sum("writes of jobs" in report["detail"] for report in head.reports) > 3)
    assert not head.downloads and head.reports[-1]["progress"] == "working"
    head.change(is_paused=False)
    head.report(task, "done")
    assert node.files[0].read_bytes()[MIB : 4 * MIB] == CONTENTS


def test_a_write_that_is_paused_midway_asks_for_the_rest_afterwards(head, node):
    head.mishaps += [("cut", 600_000), *[503] * 1000]
    task = head.give(Action.WRITE, source=head.offer(packed(CONTENTS), "filesystem"))
    head.report(task, "waiting")
    head.change(is_paused=True)
    head.until(lambda: "writes of jobs" in head.reports[-1]["detail"])
    head.mishaps.clear()
    head.change(is_paused=False)
    head.report(task, "done")
    assert {start for start, *_ in head.downloads[1:]} == {600_000}
    assert node.files[0].read_bytes()[MIB : 4 * MIB] == CONTENTS


def test_a_paused_write_can_be_cancelled(head, node):
    head.give(Action.WRITE, source=head.offer(packed(CONTENTS), "tar"), is_paused=True)
    head.until(lambda: head.reports and "writes of jobs" in head.reports[-1]["detail"])
    assert head.do(Action.ERASE)["progress"] == "done"


@pytest.mark.parametrize("who_knows", ["head", "agent"])
def test_an_image_that_is_replaced_on_another_disk_is_no_longer_found(head, node, who_knows):
    source = head.offer(packed(CONTENTS), "tar")
    vain = head.do(Action.WRITE, source=source, disk="serial=large")["disk"]
    if who_knows == "head":
        head.give(None)
        node.stop()
        node.start()
    replaces = vain if who_knows == "head" else ""
    assert head.do(Action.WRITE, source=source, replaces=replaces)["progress"] == "done"
    assert b"EFI PART" not in node.files[1].read_bytes()
    assert "holds no image" in head.do(Action.START, written=vain)["detail"]


def test_a_replaced_image_stays_on_a_disk_that_has_come_to_be_kept(head, node):
    source = head.offer(packed(CONTENTS), "tar")
    vain = head.do(Action.WRITE, source=source, disk="serial=large")["disk"]
    before = node.files[1].read_bytes()
    report = head.do(Action.WRITE, source=source, replaces=vain, keep=("serial=large",))
    assert (report["progress"], node.files[1].read_bytes()) == ("done", before)
