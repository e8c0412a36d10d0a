"""A busy world that also has the real image store and console daemon, with something of each."""

import base64
import hashlib

from msgspec.structs import replace

from cobaltlike.agent.image_file import Frame, encode
from cobaltlike.component.rpc.dispatch import Dispatcher
from cobaltlike.component.store.store import Store
from cobaltlike.image_store.api import ImageStore
from cobaltlike.image_store.state import MIGRATIONS, VERSION_FLOOR
from support.busy import OWNER, BusyWorld
from support.consoles import ConsoleSite
from support.fakes import InlineWorker, finish
from support.world import ADMIN, Life, Wire

STORES = ("image-store", "console")
FOLDERS = ("images", "consoles")
CONSOLE_TEXT = "Kernel 6.1 on ttyS0\nlogin: grüß dich\n"


def image_file(content):
    return b"".join(encode([Frame.of(0, content), Frame(len(content), 0, b"")]))


#: An upload of this file has been cut off after `SENT` bytes.
UNFINISHED, SENT = image_file(b"an upload that was cut off"), 10


class BusyWorldWithStores(BusyWorld):
    def start_stores(self):
        life = Life(self.clock)
        store = Store(self.folder / "image-store.db", MIGRATIONS, life, InlineWorker())
        peers = (Wire(self, name, origin=life) for name in ("system", "queue-manager"))
        settings = replace(self.settings, state_dir=self.folder)
        life.component = ImageStore(life, store, settings, *peers)
        life.dispatcher = Dispatcher(life.component)
        self.lives["image-store"] = life
        life.component.start()
        self.consoles = ConsoleSite(self)

    def upload(self, name, file, up_to=None):
        """Goes on where an earlier one has stopped. Returns the version, if all was sent."""
        store = self.called_by(OWNER, "image-store")
        digest = hashlib.sha256(file).hexdigest()
        begun = store.begin_image_upload(name, digest, len(file), "tar", 1000)
        rest = base64.b64encode(file[begun["received"] : up_to]).decode()
        store.add_image_chunk(begun["upload"], begun["received"], rest)
        return None if up_to else store.finish_image_upload(begun["upload"])

    def job_named(self, name):
        (job,) = self.queue_manager.get_jobs([{"jobname": name, "jobid": "*", "location": "*"}])
        return job["jobid"], job["location"][0]

    def store_answers(self):
        """As [daemon, method, arguments, answer]."""
        jobid, node = self.job_named("running")
        calls = [
            ("image-store", "get_managed_images", []),
            *(("image-store", "hidden_images", [user, ["os", "old"]]) for user in ("ann", "cy")),
            ("console", "get_console_log", [node, jobid]),
            ("console", "get_console_excerpts", [jobid]),
        ]
        return [
            [*call, getattr(self.called_by(ADMIN, call[0]), call[1])(*call[2])] for call in calls
        ]

    def _add_jobs(self):
        self.start_stores()
        super()._add_jobs()
        jobid, node = self.job_named("running")
        self.consoles.say(CONSOLE_TEXT, node)
        self.consoles.admin.keep_last_lines(node, str(jobid), "had a kernel panic")
        self.wait(1)

    def _add_projects(self):
        super()._add_projects()
        store = self.called_by(OWNER, "image-store")
        for name, content in (("os", b"one"), ("os", b"two"), ("old", b"three")):
            self.upload(name, image_file(content))
        self.upload("new", UNFINISHED, SENT)
        store.share_image("os", {"users": ["bob"], "groups": ["staff"], "projects": ["p"]})
        store.share_image("old", {"users": ["ann"]})
        self.called_by(ADMIN, "image-store").resolve_image("ann", "old")
        store.delete_image("old")
        db = self.lives["image-store"].component.db
        finish(self.clock, db.write(lambda: db.counters.put(VERSION_FLOOR, 7)))
