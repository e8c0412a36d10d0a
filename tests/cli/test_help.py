"""What every command offers."""

import pytest

from cobaltlike import __version__
from cobaltlike.cli._completing import parser_of
from cobaltlike.cli.main import SUMMARIES, run

NAMES = list(SUMMARIES)


@pytest.mark.parametrize("name", NAMES)
def test_every_command_has_help_with_examples_of_its_own(name, capsys):
    with pytest.raises(SystemExit) as caught:
        run(name, f"cobaltlike {name}", ["--help"])
    text = capsys.readouterr().out
    assert (caught.value.code, text.startswith(f"usage: cobaltlike {name}")) == (0, True)
    assert name in text.partition("\nexamples:\n")[2].split()
    assert parser_of(name).prog == name


def test_a_command_tells_its_version(capsys):
    assert run("showres", "showres", ["--version"]) == 0
    assert capsys.readouterr().out == f"cobaltlike {__version__}\n"


def test_the_manual_lists_every_command(pytestconfig):
    lines = (pytestconfig.rootpath / "docs/commands.rst").read_text().splitlines()
    listed = {line.split("``")[1].split()[-1] for line in lines if line.startswith("``")}
    assert SUMMARIES.keys() - listed == set()
