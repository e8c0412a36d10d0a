"""Make, list or revoke tokens. A token says who you are in calls from other hosts.

examples:
  cobaltlike token new --save
  cobaltlike token new --user ann --lifetime 30d --label laptop
  cobaltlike token list
  cobaltlike token revoke 3f9a0c71be
"""

import argparse
import sys
from pathlib import Path
from shlex import quote
from typing import Any

from cobaltlike.cli.common.arguments import Parser, checked, minutes
from cobaltlike.cli.common.output import moment, print_json, print_table
from cobaltlike.client import _keyring
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.host.disk import replace_file
from cobaltlike.parsing.text import quoted
from cobaltlike.parsing.urls import LOCATOR

_WANTED = dict.fromkeys(["id", "user", "label", "state", "created", "expires", "revoked"], "*")
_NEW = """\
Make yours on the host of service-location, with COBALTLIKE_SERVER unset, or ask an admin. It is
shown once, and is also the password for Cobalt's own clients."""
_COBALT_CONF = """\
[components]
service-location={server}
[communication]
password={token}
key=
cert=
ca={authority}
[cqm]
"""


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    new = parser.add_action(actions, "new", "make a token, and print it", _NEW)
    new.add_argument("--lifetime", metavar="TIME", type=checked(minutes), help="such as 30d")
    new.add_argument("--label", metavar="TEXT", help="to know it by")
    whose = new.add_mutually_exclusive_group()
    whose.add_argument(
        "-u", "--user", type=checked(_name), help="for admins: make it for this user"
    )
    whose.add_argument("--save", action="store_true", help="keep it in ~/.config/cobaltlike")
    listing = parser.add_action(actions, "list", "list your tokens; for an admin, everyone's")
    listing.add_argument("-u", "--user", default="*", help="only this user's")
    revoke = parser.add_action(actions, "revoke", "end tokens at once")
    revoke.add_argument("ids", metavar="ID", nargs="*", help="as 'cobaltlike token list' shows it")
    revoke.add_argument("-u", "--user", help="all of this user's")
    for each, action in ((new, _new), (listing, _list), (revoke, _revoke)):
        each.add_json()
        each.set_defaults(action=action)
    options = parser.parse_args(arguments)
    if options.action is _revoke and bool(options.ids) == bool(options.user):
        parser.error("name either the tokens' ids, or a --user")
    options.action(options, Connection(LOCATOR))
    return 0


def _name(text: str) -> str:
    """An unset variable must not turn a token for a user into one with the admin's rights."""
    if not text:
        raise ValueError("'' is not a user's name")
    return text


def _new(options: argparse.Namespace, locator: Connection) -> None:
    if options.save:  # First, so that no token is made that cannot be kept.
        _keyring.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    token = locator.call("add_token", options.user, options.lifetime, options.label)
    news = f"token {token['id']} of {token['user']} is good until {moment(token['expires'])}"
    if options.save:
        folder = _keyring.folder()
        _save(token, folder)
        del token["token"]
        news += f"""; saved in {folder}
export COBALTLIKE_SERVER={quote(token["server"])}
export COBALT_CONFIG_FILES={quote(str(folder / "cobalt.conf"))}  # for Cobalt's own clients"""
    if options.json:
        print_json(token)
    elif options.save:
        print(news)
    else:
        print(token["token"])
        print(news, file=sys.stderr)


def _save(token: dict[str, Any], folder: Path) -> None:
    authority = folder.absolute() / "ca.pem"
    replace_file(authority, token["ca"].encode())
    replace_file(folder / "token", f"{token['token']}\n".encode(), 0o600)
    conf = _COBALT_CONF.format(authority=str(authority).replace("%", "%%"), **token)
    replace_file(folder / "cobalt.conf", conf.encode(), 0o600)


def _list(options: argparse.Namespace, locator: Connection) -> None:
    tokens = locator.call("get_tokens", [_WANTED | {"user": options.user}])
    if options.json:
        print_json(tokens)
    else:
        print_table(["ID", "User", "State", "Created", "Ends", "Label"], map(_row, tokens))


def _row(token: dict[str, Any]) -> list[object]:
    times = map(moment, (token["created"], token["revoked"] or token["expires"]))
    return [token["id"], token["user"], token["state"], *times, token["label"]]


def _revoke(options: argparse.Namespace, locator: Connection) -> None:
    known = {token["id"] for token in locator.call("get_tokens", [{"id": "*"}])}
    for unknown in set(options.ids) - known:
        shown = "that" if len(unknown) > 20 else quoted(unknown)  # It may be a token itself.
        raise Fault(f"you have no token with the id {shown}; 'cobaltlike token list' has the ids")
    specs = [{"id": one} for one in options.ids] or [{"user": options.user, "state": "valid"}]
    if not (tokens := locator.call("revoke_tokens", [_WANTED | spec for spec in specs])):
        raise Fault(f"{quoted(options.user)} has no valid token that you may revoke")
    if options.json:
        print_json(tokens)
        return
    for token in tokens:
        print(f"token {token['id']} of {token['user']} is revoked")
