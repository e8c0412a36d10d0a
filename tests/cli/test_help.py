"""What every command offers."""

import argparse

import pytest

from cobaltlike import __version__
from cobaltlike.cli.commands import SUMMARIES
from cobaltlike.cli.common.completing import parser_of, subcommands
from cobaltlike.cli.main import main, run

NAMES = [*SUMMARIES, *(f"{name} {action}" for name in SUMMARIES for action in subcommands(name))]


@pytest.mark.parametrize("name", NAMES)
def test_every_command_has_help_with_examples_of_its_own(name, capsys):
    command, *path = name.split()
    with pytest.raises(SystemExit) as caught:
        run(command, f"cobaltlike {command}", [*path, "--help"])
    text = capsys.readouterr().out
    assert (caught.value.code, text.startswith(f"usage: cobaltlike {name}")) == (0, True)
    examples = text.partition("\nexamples:\n")[2]
    assert f" {name} " in f" {' '.join(examples.split())} "
    assert not path or all(name in line for line in examples.splitlines())
    assert parser_of(command, path).prog == name


@pytest.mark.parametrize("name", NAMES)
def test_every_argument_is_explained(name):
    command, *path = name.split()
    arguments = parser_of(command, path)._actions
    plain = [one for one in arguments if not isinstance(one, argparse._SubParsersAction)]
    assert [one.dest for one in plain if not one.help] == []


def test_sub_commands_are_told_from_plain_choices():
    nodes = ["import", "export", "inspect", "show", "types", "unknown", "allow-erase"]
    assert list(subcommands("nodes")) == nodes
    assert subcommands("lab")["fault"] == "make a lab's nodes or switch sick, or well"
    assert subcommands("power") == subcommands("qsub") == {}


@pytest.mark.parametrize(
    ("words", "usage"), [("lab", "lab [-h]"), ("lab up", "lab up"), ("qsub job.sh", "qsub")]
)
def test_help_is_a_command_too(words, usage, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["cobaltlike", "help", *words.split()])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert capsys.readouterr().out.startswith(f"usage: cobaltlike {usage}")


def test_help_on_an_unknown_command_names_that_one(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["cobaltlike", "help", "qsubb"])
    assert main() == 2
    assert "no command 'qsubb'" in capsys.readouterr().err


def test_a_command_tells_its_version(capsys):
    assert run("showres", "showres", ["--version"]) == 0
    assert capsys.readouterr().out == f"cobaltlike {__version__}\n"


def test_the_help_lists_every_command(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["cobaltlike", "--help"])
    assert main() == 0
    listed = {tuple(line.split(maxsplit=1)) for line in capsys.readouterr().out.splitlines()}
    assert set(SUMMARIES.items()) <= listed
