"""Writes states.rst and its diagrams from the transition tables: python docs/make_states.py

It needs Graphviz's dot. Each picture holds the source that it was drawn from, so the tests can tell
whether it is current without Graphviz.
"""

import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from cobaltlike.model.jobs import JOB_LIFECYCLE, WAITING
from cobaltlike.model.nodes import DEPLOYING, NODE_LIFECYCLE

PAGE = Path(__file__).with_name("states.rst")

_STYLE = """\
compound=true; bgcolor=white; pad=0.2; nodesep=0.4; ranksep=0.35
fontname=Helvetica; fontsize=13
node [shape=box, style="rounded,filled", fillcolor=white, fontname=Helvetica, fontsize=14]
edge [color="#667085", arrowsize=0.8]"""
_BOX = 'style="rounded,filled"; color="#9db8dd"; fillcolor="#eaf1fb"; labeljust=r; margin=14'
_BOLD = 'color="#1552a8" penwidth=2.4'

_TEXT = """\
.. Written by make_states.py. Change the transition tables or that file, and run it.

States of jobs and nodes
========================

The daemons check every change of state against these tables. Bold arrows show the usual way, and an
arrow from the edge of a shaded box applies to every state in the box.

A job
-----

`Jobs <jobs.rst#states>`_ says what each state means. An arrow from an active state back to
``queued`` is a `requeue <healing.rst>`_. ``maxrun_hold`` is only qstat's name for some queued jobs.

.. image:: job-states.svg
   :alt: A job's states and transitions, as in the table below

{job}

A node
------

``nodelist`` shows these `phases <nodes.rst#the-build-flow>`_. A node that an admin has taken down
still has one, and a node in `quarantine <healing.rst#quarantine>`_ goes through those of its test.

.. image:: node-states.svg
   :alt: A node's phases and transitions, as in the table below

{node}
"""


@dataclass(frozen=True)
class Diagram:
    """A transition table as a picture. States that share transitions stand in one box."""

    name: str
    successors: Mapping[Any, Collection[Any]]
    box_title: str
    boxed: Collection[Any]
    box_exit: str  # The state in the box near which the box's own arrows start.
    usual_way: Sequence[str]
    #: States that nearly all others lead to. A note stands for those arrows, which would tangle.
    hubs: Sequence[str] = ()

    @property
    def file(self) -> Path:
        return PAGE.with_name(f"{self.name}-states.svg")

    def shared(self) -> list[str]:
        """The states that can follow every state in the box."""
        rows = [self.successors[state] for state in self.boxed]
        others = (state for state in self._states() if state not in self.hubs)
        return [state for state in others if all(state in row for row in rows)]

    def exceptions(self, hub: str) -> list[str]:
        """The states that cannot go to a hub."""
        return [state for state in self._states() if hub not in self.successors[state]]

    def arrows(self) -> list[tuple[str, str]]:
        """The transitions that neither the box nor the note stands for, and the usual ones."""
        shared, usual = self.shared(), set(pairwise(self.usual_way))
        return [
            (old, new)
            for old in self._states()
            for new in self._after(old)
            if (old, new) in usual
            or not (new in self.hubs or (old in self.boxed and new in shared))
        ]

    def source(self) -> str:
        """The diagram in Graphviz's language."""
        return "\n".join([f"digraph {self.name}_states {{", _STYLE, *self._statements(), "}"])

    def draw(self) -> None:
        svg = subprocess.check_output(["dot", "-Tsvg"], input=self.source(), text=True)
        picture = svg[svg.index("<svg") : svg.rindex("</svg>")]
        self.file.write_text(f"{picture}<metadata>{escape(self.source())}</metadata>\n</svg>\n")

    def table(self) -> str:
        """The transitions in reStructuredText, for those who read the page as plain text."""
        sources: dict[str, list[str]] = {}
        for old in self._states():
            after = ", ".join(f"``{new}``" for new in self._after(old))
            sources.setdefault(after or "None. It is final.", []).append(f"``{old}``")
        rows = [("From", "To"), *((", ".join(olds), after) for after, olds in sources.items())]
        left, right = (max(map(len, column)) for column in zip(*rows, strict=True))
        rule = f"{'=' * left}  {'=' * right}"
        heading, *body = (f"{old:{left}}  {new}" for old, new in rows)
        return "\n".join([rule, heading, rule, *body, rule])

    def _statements(self) -> Iterator[str]:
        yield f'label="{"".join(map(self._note, self.hubs))}"; labeljust=l'
        yield f'subgraph cluster_box {{ {_BOX}; label="{self._caption()}"'
        yield from (state for state in self._states() if state in self.boxed)
        yield "}"
        yield from (state for state in self._states() if state not in self.boxed)
        yield from (self._arrow(old, new) for old, new in self.arrows())
        for new in self.shared():
            if new not in self.boxed:
                yield f"{self.box_exit} -> {new} [ltail=cluster_box]"

    def _arrow(self, old: str, new: str) -> str:
        """Dot puts a tail above its head, so an arrow that should run upwards is given reversed."""
        is_usual = (old, new) in pairwise(self.usual_way)
        style = _BOLD if is_usual else ""
        if self._states().index(new) < self._states().index(old):
            return f"{new} -> {old} [dir=back {style}]"
        return f"{old} -> {new} [{style}{' weight=20' if is_usual else ''}]"

    def _note(self, hub: str) -> str:
        exceptions = " and ".join(f"'{state}'" for state in self.exceptions(hub) if state != hub)
        but = f" except {exceptions}" if exceptions else ""
        return rf"Every other state{but} can go to '{hub}'.\l"

    def _caption(self) -> str:
        inside = [state for state in self.shared() if state in self.boxed]
        if not inside:
            return self.box_title
        targets = "any other" if len(inside) == len(self.boxed) else ", ".join(inside)
        return rf"{self.box_title}\lEach can go to {targets}.\l"

    def _states(self) -> list[str]:
        """In the order of their enum, so that the output is the same every time."""
        kind = type(next(iter(self.successors)))
        return [str(state) for state in kind]

    def _after(self, old: str) -> list[str]:
        return [new for new in self._states() if new in self.successors[old]]


DIAGRAMS = (
    Diagram(
        name="job",
        successors=JOB_LIFECYCLE.successors,
        box_title="Waiting",
        boxed=WAITING,
        box_exit="admin_hold",
        usual_way=("queued", "starting", "running", "exiting", "done"),
    ),
    Diagram(
        name="node",
        successors=NODE_LIFECYCLE.successors,
        box_title="Coming up",
        boxed=DEPLOYING,
        box_exit="preparing",
        usual_way=(
            *("off", "cycling", "powering", "building", "booting", "preparing"),
            *("ready", "cleaning", "releasing", "off"),
        ),
        hubs=("cycling", "releasing"),
    ),
)


def page() -> str:
    return _TEXT.format_map({diagram.name: diagram.table() for diagram in DIAGRAMS})


if __name__ == "__main__":
    PAGE.write_text(page())
    for diagram in DIAGRAMS:
        diagram.draw()
