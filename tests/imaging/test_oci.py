import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.conversions import archive_of, files_of, folder, hard_link, member, symlink, tar_of
from support.tiny_images import add_blob, oci_layout, root_folder

from cobaltlike.faults import Fault
from cobaltlike.imaging.limits import BadImage


@pytest.fixture
def merged(converted, root, tmp_path):
    """The files that these layers add to a root folder."""

    def merge(*layers):
        image = converted(oci_layout(root, tmp_path / "oci", [tar_of(*one) for one in layers]))
        return {name: data for name, data in files_of(image).items() if not (root / name).exists()}

    return merge


def manifests_of(layout):
    return json.loads((layout / "index.json").read_text())["manifests"]


def test_whiteouts_hide_only_the_layers_below(merged):
    below = [member(name, b"old") for name in ("a/x", "a/y", "b/deep/x", "c/deep/x", "d")]
    above = [member("a/.wh.x"), member(".wh.b"), member("c/new", b"new"), member("d", b"new")]
    above += [member("c/.wh..wh..opq"), member(".wh.d"), member("absent/.wh.x")]
    assert merged(below, above) == {"a/y": b"old", "c/new": b"new", "d": b"new"}


def test_a_hard_link_outlives_its_first_name(merged):
    below = [member("a", b"old"), hard_link("b", "a"), member("c", b"c"), hard_link("d", "c")]
    above = [member("a", b"new"), member(".wh.c"), hard_link("e", "b")]
    assert merged(below, above) == {"a": b"new", "b": b"old", "d": b"c", "e": b"old"}


def test_folders_files_and_links_replace_each_other(merged):
    below = [
        member("a/x"),
        member("b"),
        member("real/x"),
        symlink("c", "real"),
        symlink("d", "real"),
    ]
    above = [member("a"), folder("b"), member("b/x"), member("d/y")]
    above += [folder("c"), member("c/.wh..wh..opq"), member("c/z")]
    assert set(merged(below, above)) == {"a", "b/x", "c/z", "real/x", "real/y"}


def test_a_layer_may_be_empty_or_lack_its_end(converted, root, tmp_path):
    layers = [b"", tar_of(), tar_of(folder("usr", uid=7), member("x", b"abc"))[:1027]]
    image = converted(oci_layout(root, tmp_path / "oci", layers))
    assert {"x", "usr/sbin/sshd"} < files_of(image).keys()
    assert archive_of(image).getmember("usr").uid == 7


def test_an_ordinary_container_image_is_refused(converted, tmp_path):
    root = root_folder(tmp_path / "root", {"bin/sh": "sh"})
    with pytest.raises(BadImage, match="ordinary container image, with no kernel"):
        converted(oci_layout(root, tmp_path / "oci"))


def test_every_blob_that_is_used_is_checked(converted, root, tmp_path):
    layout = oci_layout(root, tmp_path / "oci")
    used = [blob for blob in layout.glob("blobs/*/*") if b"rootfs" not in blob.read_bytes()]
    assert len(used) == 2
    for blob in used:
        data = blob.read_bytes()
        for spoilt, words in ((data[::-1], "another digest"), (data[:-1], "cut short")):
            blob.write_bytes(spoilt)
            with pytest.raises(BadImage, match=words):
                converted(layout)
        blob.write_bytes(data)


@pytest.mark.parametrize(
    ("index", "words"),
    [
        ("[", "not an OCI index"),
        ("{}", "holds no image"),
        ('{"manifests": [{"digest": "sha256:../../x", "size": 1}]}', "not a digest"),
        (json.dumps({"manifests": [{"digest": "sha256:" + "0" * 64, "size": 1}]}), "missing"),
    ],
)
def test_a_bad_index_is_refused(converted, root, tmp_path, index, words):
    (oci_layout(root, tmp_path / "oci") / "index.json").write_text(index)
    with pytest.raises(BadImage, match=words):
        converted(tmp_path / "oci")


def test_a_tag_or_the_platform_chooses_among_images(converted, root, tmp_path):
    for tag in ("arm64", "amd64"):
        layout = oci_layout(root, tmp_path / "a:b", [tar_of(member(tag))], tag)
    assert "arm64" in files_of(converted(f"{layout}:arm64"))
    for source in (layout, f"{layout}:other"):
        with pytest.raises(BadImage, match="amd64, arm64"):
            converted(source)
    images = manifests_of(layout)
    for image in images:
        image["platform"] = {"os": "linux", "architecture": image.pop("annotations").popitem()[1]}
    index = add_blob(layout, "index.v1+json", {"manifests": images})
    (layout / "index.json").write_text(json.dumps({"manifests": [index]}))
    assert "amd64" in files_of(converted(layout))


def test_other_sources_are_explained(converted, root):
    for source, words in ((root, "not an OCI layout"), (root / "debian:12", "no such file")):
        with pytest.raises(BadImage, match=words):
            converted(source)


def test_skopeo_pulls_from_a_registry(converted, root, tmp_path, program, monkeypatch):
    program("skopeo")
    layout = oci_layout(root, tmp_path / "oci")
    (manifest,) = manifests_of(layout)
    served = {f"/v2/node/blobs/sha256:{b.name}": b.read_bytes() for b in layout.glob("blobs/*/*")}
    served |= {
        "/v2/": b"{}",
        "/v2/node/manifests/v1": served[f"/v2/node/blobs/{manifest['digest']}"],
    }

    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in served else 404)
            self.send_header("Content-Type", manifest["mediaType"])
            self.end_headers()
            self.wfile.write(served.get(self.path, b""))

        def handle(self):
            if self.connection.recv(1, socket.MSG_PEEK) == b"G":  # skopeo tries TLS first.
                super().handle()

    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        settings = tmp_path / ".config/containers/registries.conf"
        settings.parent.mkdir(parents=True)
        settings.write_text(f'[[registry]]\nlocation = "{host}"\ninsecure = true\n')
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            assert converted(f"docker://{host}/node:v1").digest == converted(layout).digest
            with pytest.raises(Fault, match=r"skopeo failed: .*absent"):
                converted(f"docker://{host}/node:absent")
        finally:
            server.shutdown()
