"""What the tests of a lab with the agent share: images, disk files, users, and a paused agent."""

import json
import os
import pwd
import random
from contextlib import contextmanager, nullcontext
from pathlib import Path

from cobaltlike.client._connection import Connection
from cobaltlike.imaging.convert import convert
from cobaltlike.imaging.upload import upload
from support import tiny_images
from support.lab import Lab, eventually

MIB = 1 << 20


@contextmanager
def being(name):
    """Sockets and files that are opened meanwhile carry this user's credentials."""
    os.setegid(pwd.getpwnam(name).pw_gid)
    os.seteuid(pwd.getpwnam(name).pw_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


class AgentLab(Lab):
    """A lab as it is by default, but for the dashboard."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, agent=True, **options)
        self._pauses = self.root / "pauses"
        self._pauses.mkdir()
        self.env["PYTHONPATH"] = str(Path(__file__).with_name("pausing_rack"))
        self.env["PAUSES"] = str(self._pauses)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *error):
        self.pause_at(None)
        self.close()

    def add_image(self, name, user=None, size=3 * MIB):
        """A tarball. Returns the bytes of its one large file."""
        root = tiny_images.root_folder(self.root / name / "root")
        (root / "data").write_bytes(data := random.Random(name).randbytes(size))
        (scratch := root.parent / "scratch").mkdir()
        image = convert(str(tiny_images.tarball(root, root.parent / "root.tar")), scratch)
        image.path.chmod(0o644)
        self.images()  # Loads, as ourselves, whatever a call needs.
        with being(user) if user else nullcontext():
            upload(self._store().call, name, image, lambda *_: None)
        return data

    def images(self):
        return {image["name"]: image for image in self._store().call("get_managed_images")}

    def submit_as(self, user, body="true", **fields):
        self.queue_manager.ping()
        silent = dict.fromkeys(["outputpath", "errorpath", "cobalt_log_file"], os.devnull)
        with being(user):
            return self.submit(body, **silent, **fields)

    def fault(self, nodes, ailment):
        self.run("cobaltlike", "lab", "fault", self.folder, nodes, ailment)

    def disk(self, node):
        return self.folder / "disks" / f"{node}.img"

    def used_bytes(self, node):
        """All of a disk that is not a hole."""
        with self.disk(node).open("rb", buffering=0) as file:
            pieces, end = [], 0
            while True:
                try:
                    start = file.seek(end, os.SEEK_DATA)
                except OSError:
                    return b"".join(pieces)
                end = file.seek(start, os.SEEK_HOLE)
                pieces.append(os.pread(file.fileno(), end - start, start))

    def reasons(self, jobid):
        (job,) = self.queue_manager.get_history([{"jobid": jobid, "events": "*"}])
        return "\n".join(event["reason"] for event in job["events"])

    def quarantined(self):
        return {
            name for name, status, _ in self.system.get_node_status() if status == "quarantined"
        }

    def wiring(self):
        return json.loads((self.folder / "rack.json").read_text())

    def pause_at(self, step):
        """Agents go on until they are in this step, which is a key of pausing_rack's STEPS."""
        if step:
            (self._pauses / f"{step}.wanted").touch()
        for path in self._pauses.glob("*.wanted"):
            if path.stem != step:
                path.unlink()

    def await_pause(self, step, agents=1):
        eventually(lambda: len(list(self._pauses.glob(f"{step}.*.reached"))) >= agents)

    def _store(self):
        return Connection("image-store", str(self.folder / "run"))
