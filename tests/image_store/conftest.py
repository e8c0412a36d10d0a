import base64
import hashlib
import os

import pytest
from msgspec.structs import replace
from support.fakes import InlineWorker, finish

from cobaltlike.agent.image_file import Frame, encode
from cobaltlike.component.auth.identity import Accounts
from cobaltlike.component.rpc.dispatch import Dispatcher
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.image_store.api import ImageStore
from cobaltlike.image_store.state import MIGRATIONS


class Peers:
    """Stands in for the system daemon and the queue-manager."""

    def __init__(self):
        self.jobs_with_image = lambda label: []

    async def call(self, method, *arguments):
        if method == "get_entry_images":
            return ["default"]
        if method == "get_queues":
            return []
        jobs = self.jobs_with_image(*arguments)
        return jobs if isinstance(jobs, list) else await jobs


class Images:
    """An image store on a fake clock. Its admin is `boss`."""

    def __init__(self, folder, clock):
        self.clock = clock
        self.settings = Settings(run_dir=folder, state_dir=folder)
        self.folder = folder / "images"
        self.peers = Peers()
        self.store = None
        self.restart()

    def restart(self, **limits):
        if self.store:
            self.store.close()
        own = replace(self.settings.image_store, **limits)
        path = self.settings.state_dir / "image-store.db"
        self.store = Store(path, MIGRATIONS, self.clock, InlineWorker())
        settings = replace(self.settings, image_store=own)
        self.daemon = ImageStore(self.clock, self.store, settings, self.peers, self.peers)
        self.clean_up()

    def clean_up(self):
        finish(self.clock, self.daemon.clean_up())

    def start_call(self, user, method, *arguments):
        return Dispatcher(self.daemon).call(Accounts(["boss"]).named(user), method, [*arguments])

    def call(self, *words):
        return finish(self.clock, self.start_call(*words))

    def file(self, content=b"one"):
        return b"".join(encode([Frame.of(0, content), Frame(len(content), 0, b"")]))

    def begin(self, user, name, file, **claims):
        digest = hashlib.sha256(file).hexdigest()
        claims = {"digest": digest, "size": len(file), "format": "tar", "needs": 1000} | claims
        return self.call(user, "begin_image_upload", name, *claims.values())

    def send(self, user, upload, offset, data):
        return self.call(user, "add_image_chunk", upload, offset, base64.b64encode(data).decode())

    def add(self, user, name, content=b"one"):
        file = self.file(content)
        upload = self.begin(user, name, file)["upload"]
        self.send(user, upload, 0, file)
        return self.call(user, "finish_image_upload", upload)

    def resolve(self, user, label):
        image = self.call("boss", "resolve_image", user, label)
        return image and image.label

    def files(self):
        return sorted(os.listdir(self.folder))


@pytest.fixture
def images(tmp_path, clock):
    made = Images(tmp_path, clock)
    yield made
    made.store.close()
