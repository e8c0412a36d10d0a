"""The users' managed images, which get new versions, and are shared, unshared and removed."""

import random
import shutil
from functools import partial

from support import tiny_images

from chaos.admin import PROJECTS
from chaos.evidence import Image
from chaos.users import USERS
from cobaltlike.faults import Fault
from cobaltlike.imaging.convert import convert
from cobaltlike.imaging.upload import upload
from cobaltlike.parsing.urls import IMAGE_STORE
from cobaltlike.system.agents.chains import SMALLEST_RELAYED

#: Each name's owner, and whom it is shared with.
_NAMES = {
    "public": ("ann", {"all": True}),
    "large": ("dan", {"all": True}),
    "fickle": ("bob", {"all": True}),
    "team": ("cat", {"projects": ["radio"]}),
    **{f"own-{user}": (user, {}) for user in USERS},
}
_UNSHARED_AT_TIMES = ("fickle", "team")
_MOST_VERSIONS = 8
_LARGE_BYTES = SMALLEST_RELAYED + 1000


class Images:
    """Keeps its own books, so it knows what a name should stand for."""

    def __init__(self, calls, folder):
        self.added = []
        self._calls = calls
        self._folder = folder
        self._versions = {name: [] for name in _NAMES}
        self._shared = set()

    def start(self):
        for name, (_, sharing) in _NAMES.items():
            for _ in range(1 if name == "large" else 2):  # So that a job can name an old version.
                self._add(name)
            if sharing:
                self._switch_sharing(name)

    def choose(self, user, dice, nodes=1):
        """A name or a version that the user may use."""
        if nodes > 1 and dice.random() < 0.6:
            return "large"
        names = [
            name
            for name, (owner, _) in _NAMES.items()
            if name != "large"
            and (user == owner or (name in self._shared and user in _readers(name)))
        ]
        name = dice.choice(names)
        return dice.choice(self._versions[name]) if dice.random() < 0.25 else name

    def pinned(self, image):
        return self._versions[image][-1] if image in self._versions else image

    def change(self, dice):
        name = dice.choice([*_NAMES, "public", *_UNSHARED_AT_TIMES])
        versions = self._versions[name]
        if name in _UNSHARED_AT_TIMES and dice.random() < 0.5:
            self._switch_sharing(name)
        elif len(versions) > dice.choice([1, 2, _MOST_VERSIONS]):
            self._remove(name, dice.choice(versions))
        else:
            self._add(name)

    def _add(self, name):
        stamp = str(len(self.added))
        scratch = self._folder / "scratch"
        root = tiny_images.root_folder(scratch / "root")
        (root / "boot/vmlinuz-1").write_text(f"<image={stamp}>")
        if name == "large":  # Nodes pass it on to each other.
            (root / "weights").write_bytes(random.Random(0).randbytes(_LARGE_BYTES))
        file = convert(str(tiny_images.tarball(root, scratch / "root.tar")), scratch)
        call = partial(self._calls.call, _NAMES[name][0], IMAGE_STORE)
        try:
            label = upload(call, name, file, lambda *_: None).label
        except Fault as fault:
            if "disk" not in str(fault):
                raise
            call("cancel_image_uploads", name)
            self._calls.acts["uploads refused by a full store"] += 1
            return
        finally:
            shutil.rmtree(scratch)
        self._versions[name].append(label)
        self.added.append(Image(label, stamp, file.digest, _readers(name)))
        self._calls.acts["image versions added"] += 1

    def _remove(self, name, label):
        """It is refused while a job needs the version."""
        owner = _NAMES[name][0]
        self._calls.attempt(owner, IMAGE_STORE, "delete_image", label)
        listed = self._calls.call(owner, IMAGE_STORE, "get_managed_images")
        if label not in (f"{one['name']}@{one['version']}" for one in listed):
            self._versions[name].remove(label)
            self._calls.acts["image versions removed"] += 1

    def _switch_sharing(self, name):
        owner, sharing = _NAMES[name]
        revoke = name in self._shared
        self._calls.call(owner, IMAGE_STORE, "share_image", name, sharing, revoke)
        self._shared ^= {name}
        self._calls.acts["images unshared"] += revoke


def _readers(name):
    owner, sharing = _NAMES[name]
    members = [user for project in sharing.get("projects", ()) for user in PROJECTS[project]]
    return list(USERS) if sharing.get("all") else sorted({owner, *members})
