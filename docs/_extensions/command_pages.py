"""Makes a page and a man page of each command and sub-command, from its own parser.

Each gets a stub in man/, whose directive `command` asks the parser while Sphinx reads it.
"""

import argparse
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from textwrap import dedent

from docutils import nodes
from file_links import page_link
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.transforms import SphinxTransform
from sphinx.util.docutils import SphinxDirective

from cobaltlike.cli.commands import COMMANDS, SUMMARIES
from cobaltlike.cli.common.completing import parser_of, subcommands

_PROGRAM = "cobaltlike"
_INSTALLED = distribution(_PROGRAM).entry_points.select(group="console_scripts").names
_SUMMARY = "a batch scheduler for bare-metal testbeds"
_OVERVIEW = """\
cobaltlike
==========

.. command::

.. include:: ../commands.rst
   :start-after: .. The man page cobaltlike(1) has the rest.
"""
_INDEX = """\
Man pages
=========

.. toctree::
   :glob:
   :titlesonly:

   *
"""


@dataclass(frozen=True)
class Command:
    #: What follows `cobaltlike`.
    words: tuple[str, ...]
    summary: str

    @property
    def title(self) -> str:
        """As it is typed. Cobalt's commands are installed under their own names."""
        return " ".join(self.words if self.words[0] in _INSTALLED else (_PROGRAM, *self.words))

    @property
    def name(self) -> str:
        return self.title.replace(" ", "-")


@cache
def _commands() -> dict[tuple[str, ...], Command]:
    found = []
    for name, summary in SUMMARIES.items():
        found.append(Command((name,), summary))
        found += [Command((name, action), help) for action, help in subcommands(name).items()]
    return {command.words: command for command in found}


class CommandDirective(SphinxDirective):
    optional_arguments = 2

    def run(self) -> list[nodes.Node]:
        if self.arguments:
            return list(self._page(_commands()[tuple(self.arguments)]))
        return list(self._overview())

    def _overview(self) -> Iterator[nodes.Node]:
        yield _section("Synopsis", _literal(f"{_PROGRAM} COMMAND [ARGUMENT...]"))
        groups = []
        for title, names in COMMANDS.items():
            groups.append(_section(title, self._listing([_commands()[n,] for n in names])))
        yield _section("Commands", *groups)

    def _page(self, command: Command) -> Iterator[nodes.Node]:
        name, *path = command.words
        parser = parser_of(name, path)
        parser.prog = command.title
        yield _section("Synopsis", _literal(_usage(parser)))
        paragraphs = parser.description.strip().split("\n\n")
        yield _section("Description", *(nodes.paragraph(text=text) for text in paragraphs))
        inner = [each for each in _commands().values() if each.words[:-1] == command.words]
        if inner:
            yield _section("Commands", self._listing(inner))
        yield from _argument_sections(parser, with_positionals=not inner)
        yield _section("Examples", _literal(dedent(parser.epilog.removeprefix("examples:\n"))))
        also = nodes.paragraph("", "", self._link(_PROGRAM, f"{_PROGRAM}(1)"))
        if path:
            outer = _commands()[name,].name
            also += [nodes.Text(", "), self._link(outer, f"{outer}(1)")]
        yield _section("See also", also)

    def _listing(self, commands: list[Command]) -> nodes.Node:
        items = (_item(self._link(one.name, f"{one.name}(1)"), one.summary) for one in commands)
        return nodes.definition_list("", *items)

    def _link(self, name: str, text: str) -> nodes.Node:
        return page_link(self.env, f"man/{name}", "", nodes.strong(text=text))


class CommandLinks(SphinxTransform):
    """Links a command's name, wherever a table's cell holds just that, to its page."""

    default_priority = 701

    def apply(self, **kwargs: object) -> None:
        pages = {command.title: f"man/{command.name}" for command in _commands().values()}
        for cell in self.document.findall(nodes.entry):
            for name in list(cell.findall(nodes.literal)):
                if page := pages.get(name.astext()):
                    name.replace_self(page_link(self.env, page, "", name.deepcopy()))


def _usage(parser: argparse.ArgumentParser) -> str:
    """Narrow enough for a man page in 80 columns."""
    formatter = argparse.HelpFormatter(parser.prog, width=68)
    formatter.add_usage(parser.usage, parser._actions, parser._mutually_exclusive_groups, "")
    text = formatter.format_help()
    return re.sub(r"(?m)^ +", "", text) if parser.usage else text


def _argument_sections(
    parser: argparse.ArgumentParser, with_positionals: bool
) -> Iterator[nodes.Node]:
    for group in parser._action_groups:
        actions = [action for action in group._group_actions if action.help != argparse.SUPPRESS]
        if group is parser._positionals:
            title = "Arguments"
            actions = actions if with_positionals else []
        else:
            title = "Options" if group is parser._optionals else f"Options {group.title}"
        if actions:
            yield _section(title, nodes.definition_list("", *map(_argument, actions)))


def _argument(action: argparse.Action) -> nodes.Node:
    formatter = argparse.HelpFormatter("")
    term = nodes.inline()
    for flag in action.option_strings:
        term += [nodes.Text(", ")] * bool(term.children) + [nodes.strong(text=flag)]
    if action.nargs != 0:
        value = formatter._format_args(action, action.dest.upper())
        term += [nodes.Text(" ")] * bool(term.children) + [nodes.emphasis(text=value)]
    return _item(term, formatter._expand_help(action))


def _item(term: nodes.Node, text: str) -> nodes.Node:
    definition = nodes.definition("", nodes.paragraph(text=text))
    return nodes.definition_list_item("", nodes.term("", "", term), definition)


def _section(title: str, *content: nodes.Node) -> nodes.Node:
    return nodes.section("", nodes.title(text=title), *content, ids=[nodes.make_id(title)])


def _literal(text: str) -> nodes.Node:
    return nodes.literal_block(text := text.strip("\n"), text)


def _tables_as_lists(app: Sphinx, page: nodes.document, name: str) -> None:
    """In a man page, a table would be a narrow grid. Those that get there have two columns."""
    if app.builder.name == "man":
        for table in list(page.findall(nodes.table)):
            rows = table.findall(nodes.row)
            items = [_item(nodes.strong(text=key.astext()), text.astext()) for key, text in rows]
            table.replace_self(nodes.definition_list("", *items))


def _write_stubs(app: Sphinx, config: Config) -> None:
    shutil.rmtree(folder := Path(app.srcdir, "man"), ignore_errors=True)
    folder.mkdir()
    (folder / f"{_PROGRAM}.rst").write_text(_OVERVIEW)
    (folder / "index.rst").write_text(_INDEX)
    config.man_pages = [(f"man/{_PROGRAM}", _PROGRAM, _SUMMARY, [], 1)]
    for command in _commands().values():
        heading = f"{command.title}\n{'=' * len(command.title)}"
        stub = f"{heading}\n\n.. command:: {' '.join(command.words)}\n"
        (folder / f"{command.name}.rst").write_text(stub)
        config.man_pages.append((f"man/{command.name}", command.name, command.summary, [], 1))


def setup(app: Sphinx) -> None:
    app.add_directive("command", CommandDirective)
    app.add_transform(CommandLinks)
    app.connect("config-inited", _write_stubs)
    app.connect("doctree-resolved", _tables_as_lists)
