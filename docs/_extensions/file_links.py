"""Makes links to files work in the built manual, and warns of those that lead nowhere.

The pages are also read in the repository's web view, which knows none of Sphinx's roles. So they
link by path, as in `the lab <lab.rst#faults>`_ and `a job <../examples/job.sh>`_.
"""

import os
from pathlib import Path
from urllib.parse import urlsplit

from docutils import nodes
from docutils.utils import get_source_line
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.transforms import SphinxTransform
from sphinx.util import logging
from sphinx.util.nodes import make_refnode

_log = logging.getLogger(__name__)


class FileLinks(SphinxTransform):
    default_priority = 700  # After docutils has resolved names, and before files are collected.

    def apply(self, **kwargs: object) -> None:
        for image in self.document.findall(nodes.image):
            image["uri"] = self._from_top(_folder(image) / image["uri"])
        for link in list(self.document.findall(nodes.reference)):
            if "refuri" in link and not urlsplit(link["refuri"]).scheme:
                link.replace_self(self._converted(link))

    def _converted(self, link: nodes.reference) -> nodes.Element:
        name, _, anchor = link["refuri"].partition("#")
        path = (_folder(link) / name).resolve()
        if path.suffix == ".rst" and path.is_relative_to(self.env.srcdir):
            return page_link(self.env, self.env.path2doc(path), anchor, *link.children)
        text = nodes.inline("", "", *link.children)
        return addnodes.download_reference("", "", text, reftarget=self._from_top(path))

    def _from_top(self, path: Path) -> str:
        return f"/{os.path.relpath(path, self.env.srcdir)}"


def page_link(env: BuildEnvironment, page: str, anchor: str, *text: nodes.Node) -> nodes.Element:
    where = {"refdoc": env.docname, "reftarget": page, "anchor": anchor}
    return addnodes.pending_xref("", nodes.inline("", "", *text), reftype="page", **where)


def _folder(node: nodes.Element) -> Path:
    """That of the file in which it is written, which another may have included."""
    return Path(get_source_line(node)[0]).resolve().parent


def _resolve(
    app: Sphinx, env: BuildEnvironment, link: addnodes.pending_xref, text: nodes.Element
) -> nodes.Element | None:
    if link["reftype"] != "page":
        return None
    page = link["reftarget"]
    anchor = link["anchor"]
    if page not in env.all_docs:
        _log.warning("there is no page %s.rst", page, location=link)
    elif anchor and anchor not in env.get_doctree(page).ids:
        _log.warning("%s.rst has no section #%s", page, anchor, location=link)
    elif app.builder.format == "html":
        return make_refnode(app.builder, link["refdoc"], page, anchor, text)
    return text


def setup(app: Sphinx) -> None:
    app.add_transform(FileLinks)
    app.connect("missing-reference", _resolve)
