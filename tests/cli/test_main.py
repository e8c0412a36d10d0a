from types import SimpleNamespace

from cobaltlike.cli import main


def test_text_that_the_locale_cannot_hold_is_reported_in_one_line(monkeypatch, capsys):
    command = SimpleNamespace(main=lambda program, arguments: "Büro".encode("ascii"))
    monkeypatch.setattr(main, "module_of", lambda name: command)
    assert main.run("nodes", "nodes", []) == 1
    assert capsys.readouterr().err.startswith(r"nodes: cannot write '\xfc' in ascii; ")
