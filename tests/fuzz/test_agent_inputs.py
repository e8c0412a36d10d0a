"""Whatever is in an image or a reply, the agent does its task, or fails it and names the cause."""

import base64
import contextlib
import io
import json
import os
import shutil
import struct
import threading
import zlib
from dataclasses import asdict
from types import SimpleNamespace

import pytest
from support.fuzzing import capped, damage, made_by, mangle, spoil

from cobaltlike.agent.connection import PinnedConnection
from cobaltlike.agent.head import Head, NoAnswer
from cobaltlike.agent.image_file import MAX_FRAME, DamagedImage, Frame, decode, encode
from cobaltlike.agent.image_root.configure import Network, configure
from cobaltlike.agent.image_root.grub_script import write_script
from cobaltlike.agent.image_root.kernels import newest_kernel
from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.agent.machine import Partition
from cobaltlike.agent.protocol import Access, Action, Blame, Relay, Report, Source, Task
from cobaltlike.agent.storage import partitions
from cobaltlike.agent.storage.file_systems import FileSystem, fitted_fstab, identify
from cobaltlike.agent.transfer.relay import ACCEPTED, HEADER, REQUEST, Pace, RelayServer, proof
from cobaltlike.agent.transfer.streams import RelayStream
from cobaltlike.agent.transfer.window import Window
from cobaltlike.agent.work import TaskFailed
from cobaltlike.system.agents.chains import new_key

pytestmark = pytest.mark.timeout(1800)

MIB = 1 << 20
_KEY = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + b"p" * 32 + b"\0\0\0\x40" + b"s" * 32 + b"p" * 32
HOST_KEY = f"BEGIN\n{base64.b64encode(_KEY).decode()}\nEND"
ACCESS = Access("n1", "ada", 1000, ("ssh-ed25519 ADA",), HOST_KEY, "ssh-ed25519 HOST", "run-1")
SOURCE = Source("127.0.0.1:1", "pin", "digest", 12, "tar")
RELAY = Relay("chain", "key", "pin", "127.0.0.1", 1)
IMAGE = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nada:x:1000:1000::/srv/ada:/bin/sh\n",
    "etc/shadow": "root:!:1:0:9:7::1:\nada:$6$hash:1::::::\n",
    "etc/group": "root:x:0:\nada:x:1000:\ndocker:x:9:ada\n",
    "etc/sudoers": "root ALL=(ALL) ALL\n@includedir /etc/sudoers.d\n",
    "etc/hosts": "127.0.0.1 localhost\n10.0.0.1 n1 # cobaltlike\n",
    "etc/ssh/sshd_config": "PermitRootLogin yes\nMatch User ada\n  AllowUsers ada\n",
    "etc/network/interfaces": "auto lo\n\niface lo inet loopback\n",
    "etc/cloud/cloud.cfg": "users: [default]\n",
    "usr/lib/systemd/system/systemd-networkd.service": "[Unit]\n",
    "usr/sbin/dropbear": "program",
    "bin/sh": "program",
    "boot/vmlinuz-6.1": "kernel",
}
#: Where the agent writes, or passes on its way.
PLACES = [
    *IMAGE,
    *("etc", "etc/ssh", "etc/hostname", "etc/machine-id", "etc/resolv.conf", "etc/sudoers.d"),
    *("etc/.cobaltlike-new", "etc/dropbear", "etc/shells", "etc/systemd", "root", "root/.ssh"),
    *("home", "home/ada", "home/ada/.ssh", "var", "var/tmp", "var/lib/cloud", "boot"),
]


@contextlib.contextmanager
def blaming_the_image(*also):
    with capped():
        try:
            yield
        except TaskFailed as failure:
            assert failure.blame is Blame.IMAGE
        except also:
            pass


def test_image_files(fuzz, unpacked):
    data = b"".join(
        encode([Frame.of(0, b"one"), Frame.of(9, bytes(MAX_FRAME)), Frame(2**30, 0, b"")])
    )
    places = [*range(19, 70), *range(len(data) - 30, len(data) - 8)]

    def check(data):
        end = 0
        with capped(), contextlib.suppress(DamagedImage):
            for frame in decode(io.BytesIO(data).read):
                assert frame.offset >= end and len(unpacked(frame)) == frame.length <= MAX_FRAME
                end = frame.offset + frame.length

    fuzz(made_by(damage, data, places), check, examples=30)


class Device:
    """A disk that takes no read or write outside itself."""

    size, sector = 8 * MIB, 512

    def __init__(self, start=b""):
        self.data = bytearray(self.size)
        self.data[: len(start)] = start
        self.is_written = False

    def read(self, offset, length):
        assert 0 <= offset <= offset + length <= self.size
        return bytes(self.data[offset : offset + length])

    def write(self, offset, data):
        assert 0 <= offset <= self.size - len(data)
        self.data[offset : offset + len(data)] = data
        self.is_written = True

    def write_zeros(self, offset, length):
        self.write(offset, bytes(length))

    def sync(self):
        pass


def test_partition_tables_with_right_checksums(fuzz):
    parts = [Partition(n, n * MIB, MIB, f"{n:032x}") for n in (1, 2)]
    partitions.write_table(device := Device(), parts)
    gpt = device.read(0, 34 * 512)
    entries = b"".join(struct.pack("<4xB3xII", 0x83, n * 2048, 2048) for n in (1, 2))
    mbr = (bytes(446) + entries).ljust(510, b"\0") + b"\x55\xaa"

    def table(random):
        if random.random() < 0.3:
            return damage(random, mbr, range(446, 510))
        places = [*range(446, 462), *range(520, 604), *range(1056, 1072), *range(1184, 1200)]
        data = bytearray(damage(random, gpt, places))
        at, count, width = struct.unpack_from("<QII", data, 584)
        struct.pack_into("<I", data, 600, zlib.crc32(data[at * 512 :][: count * width]))
        (length,) = struct.unpack_from("<I", data, 524)
        data[528:532] = bytes(4)
        struct.pack_into("<I", data, 528, zlib.crc32(data[512:1024][: max(length, 20)]))
        return bytes(data)

    def check(start):
        device = Device(start)
        with blaming_the_image():
            before = partitions.read_table(device)
            partitions.extend_table(device, grow=2)
        if not device.is_written:
            return
        after = partitions.read_table(device)  # What was changed is still whole.
        assert [one[:2] for one in after] == [one[:2] for one in before]
        assert all(new.size >= old.size for old, new in zip(before, after, strict=True))
        assert not any(identify(device, one) for one in after)

    fuzz(made_by(table), check)


def test_superblocks(fuzz):
    def superblock(random):
        data = bytearray(random.randbytes(0x11000))
        at, magic = random.choice([(0, b"XFSB"), (0x10040, b"_BHRfS_M"), (0x438, b"\x53\xef")])
        data[at : at + len(magic)] = magic
        return bytes(data), random.choice([at + random.randrange(600), MIB])

    def check(sample):
        found = identify(Device(sample[0]), Partition(1, 0, sample[1]))
        assert found or sample[1] < MIB
        assert not found or (len(found.uuid) == 36 and "\0" not in found.label)

    fuzz(made_by(superblock), check, examples=20)


def test_fstabs(fuzz):
    root = FileSystem(Partition(1, 0, 0, "p-1"), "ext4", "u-1", "root")
    fstab = '/dev/sda1 / ext4 ro 0 1\nLABEL="b" /boot xfs defaults\n/dev/nvme0n1p2 none swap sw\n'

    def check(text):
        with capped():
            assert fitted_fstab(text, root, [root])[0].startswith("UUID=u-1 / ext4 ")

    fuzz(made_by(mangle, [fstab]), check)
    check(fstab.replace("p2", "p" + "9" * 5000))


def test_an_images_files_and_links_lead_nothing_outside_it(fuzz, tmp_path, monkeypatch):
    def chown(path, uid, gid):
        assert path.is_relative_to(top) and 0 <= min(uid, gid) <= max(uid, gid) < 2**32 - 1

    monkeypatch.setattr(os, "chown", chown)
    top, outside = tmp_path / "around/image", tmp_path / "around/outside"
    (outside / ".ssh").mkdir(parents=True)
    (outside / ".ssh/authorized_keys").write_text("kept")
    targets = [outside, outside / ".ssh/authorized_keys", "../outside", "../../outside", ".", ".."]

    def surroundings():
        paths = [*outside.rglob("*"), outside]
        stamps = {path: path.stat().st_ctime_ns for path in paths}
        return stamps, sorted(os.listdir(top.parent)), os.listdir(tmp_path)

    def image(random):
        shutil.rmtree(top, ignore_errors=True)
        name = random.choice([*list(IMAGE)[:7], "etc/passwd"])
        files = IMAGE | {name: mangle(random, [IMAGE[name]], ["/a", "/../outside"])}
        links = {place: random.choice(targets) for place in random.sample(PLACES, 2)}
        for name, content in sorted((files | links).items()):
            if not any(name.startswith(f"{link}/") for link in links):
                (path := top / name).parent.mkdir(parents=True, exist_ok=True)
                if name in links:
                    path.symlink_to(content)
                else:
                    path.write_text(content, errors="surrogatepass")
        return random.random() < 0.5

    def check(gives_root):
        before, root = surroundings(), RootFolder(top)
        access = Access(**asdict(ACCESS) | {"gives_root": gives_root})
        with blaming_the_image(OSError):  # Whoever has mounted the image blames it for those.
            configure(root, access, Network("02:00:00:00:00:01", ""))
            kernel, _ = newest_kernel(root)
            assert kernel.is_relative_to(top)
            write_script(root, "name", str(kernel.relative_to(top)), "", "")
        assert surroundings() == before

    fuzz(made_by(image), check, examples=25)


def test_replies_of_the_head(fuzz):
    task = Task(1, Action.WRITE, keep=("a",), source=SOURCE, relay=RELAY, access=ACCESS)
    replies = [json.loads(json.dumps({"result": asdict(task)})), {"error": {"message": "no"}}]

    def reply(random):
        text = json.dumps(spoil(random, random.choice(replies)))
        return random.choice([text, mangle(random, [text], ["[", '{"a":'])])

    def check(text):
        response = io.BytesIO(text.encode(errors="surrogatepass"))
        response.status = 200
        head = Head("127.0.0.1:1", "pin", None)
        head._connection.request, head._connection.getresponse = lambda *_: None, lambda: response
        with capped(), contextlib.suppress(NoAnswer):
            assert isinstance(head.poll(Report("token", ())), Task | None)

    fuzz(made_by(reply), check)
    check("[" * 100_000)


def test_what_a_relay_sends(fuzz):
    sent = b"".join(
        HEADER.pack(len(piece), 1, 1, True) + piece for piece in (b"one", b"", b"x" * 9)
    )

    def check(data):
        stream = RelayStream("127.0.0.1:1", RELAY, SOURCE)
        stream.connection.sock = SimpleNamespace(recv_into=io.BytesIO(data).readinto)
        received = b""
        with capped(), pytest.raises(ConnectionError):
            while True:
                received += stream.read()
                HEADER.pack(0, *stream.pace)  # It is passed on.
        assert len(received) <= SOURCE.size

    fuzz(made_by(damage, sent), check)


def test_what_a_relay_is_asked(fuzz, monkeypatch):
    """Only the chain's proof and an offset within the image get any of it."""
    monkeypatch.setattr(threading, "excepthook", (crashes := []).append)
    image, chain = b"twelve bytes", Relay("chain", *new_key(), "127.0.0.1", 0)
    window = Window(len(image), len(image))
    window.append(image)
    right = proof(chain, SOURCE.digest)

    def request(random):
        sound = REQUEST.pack(right, random.randrange(len(image)))
        spoilt = damage(random, sound, random.choice([(), range(len(right), len(sound))]))
        return random.choice([sound, spoilt, spoilt, spoilt[: random.randrange(1, len(sound))]])

    def check(data):
        with contextlib.closing(PinnedConnection(address, chain.pin, 60, None)) as connection:
            connection.connect()
            connection.sock.sendall(data)
            answer = connection.sock.recv(1)
        shown, offset = REQUEST.unpack(data) if len(data) == REQUEST.size else (b"", 0)
        assert (answer == ACCEPTED) == (shown == right and offset <= len(image))

    with contextlib.closing(RelayServer(chain, SOURCE.digest, window, Pace)) as server:
        address = f"127.0.0.1:{server._listener.getsockname()[1]}"
        fuzz(made_by(request), check, examples=30)
    assert not crashes


@pytest.fixture
def configured(tmp_path, monkeypatch):
    """Configures the image, with one file changed."""
    monkeypatch.setattr(os, "chown", lambda *arguments: None)

    def configured(changed, new_text):
        for name, text in (IMAGE | {changed: new_text}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        with capped():
            configure(RootFolder(tmp_path), ACCESS, Network("02:00:00:00:00:01", ""))

    return configured


def test_blank_lines_take_no_time(configured, tmp_path):
    configured("etc/network/interfaces", "\n" * MIB)
    assert (tmp_path / "etc/systemd/network/90-cobaltlike.network").exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"ada:x:{2**32}:1::/home/ada:/bin/sh", "damaged line for ada"),
        (f"ada:x:1:{'9' * 5000}::/home/ada:/bin/sh", "damaged line for ada"),
        ("ada:x:٣:1::/home/ada:/bin/sh", "damaged line for ada"),
        (f"old:x:1:1::{'/a' * 2048}:/bin/sh", "over 4,095 characters"),
    ],
    ids=range(4),
)
def test_a_bad_account_is_the_images_fault(configured, line, words):
    with pytest.raises(TaskFailed, match=words) as caught:
        configured("etc/passwd", line)
    assert caught.value.blame is Blame.IMAGE


@pytest.mark.limit("Accounts or groups in an image", "agent.image_root.accounts.MAX_ROWS")
def test_accounts(configured):
    configured("etc/shadow", "old:*\n" * 100_000)
    with pytest.raises(TaskFailed, match="100,000 lines"):
        configured("etc/shadow", "old:*\n" * 100_001)
