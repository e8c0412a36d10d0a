"""List your SSH public keys, or add or remove some.

They log in, as you and as root, to the nodes of your jobs that get a managed image later. A
node that is up keeps the keys that it got.

examples:
  cobaltlike keys
  cobaltlike keys list
  cobaltlike keys add ~/.ssh/id_ed25519.pub
  ssh-add -L | cobaltlike keys add
  cobaltlike keys rm ann@laptop
"""

import sys
from argparse import SUPPRESS
from contextlib import nullcontext
from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.output import print_json, print_table
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.parsing.public_keys import PublicKey
from cobaltlike.parsing.saved_text import decode
from cobaltlike.parsing.text import counted, printable, quoted

MAX_KEY_FILE = 256 << 10


def main(program: str, arguments: list[str]) -> int:
    parser = _parser(program)
    options = parser.parse_args(arguments)
    system = Connection("system")
    if options.action == "add":
        if not options.files and sys.stdin.isatty():
            parser.warn("paste the public key, and then press Ctrl-D")
        added = [key for name in options.files or ["-"] for key in _read(name)]
        keys = system.call("add_public_keys", [key.line for key in added])
        news = [f"added {key.fingerprint} {key.comment}" for key in dict.fromkeys(added)]
    elif options.action == "rm":
        known = system.call("get_public_keys")
        fingerprints = list(dict.fromkeys(_fingerprint(word, known) for word in options.keys))
        keys = system.call("remove_public_keys", fingerprints)
        news = [f"removed {one}; nodes that are up still accept it" for one in fingerprints]
    else:
        keys = system.call("get_public_keys")
        news = []
    if options.json:
        print_json(keys)
    elif news:
        print("\n".join(printable(line.strip()) for line in news))
    elif keys:
        rows = ([key["fingerprint"], key["type"], key["comment"]] for key in keys)
        print_table(["Fingerprint", "Type", "Comment"], rows)
    else:
        parser.warn("you have added no keys")
    return 0


def _parser(program: str) -> Parser:
    parser = Parser(program, __doc__)
    parser.add_json()
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    listing = parser.add_action(actions, "list", "list your keys")
    add = parser.add_action(actions, "add", "add the public keys in files, or in standard input")
    add.add_argument("files", metavar="FILE", nargs="*", help="with one key on each line")
    remove = parser.add_action(actions, "rm", "keep keys out of your later jobs")
    remove.add_argument("keys", metavar="KEY", nargs="+", help="its fingerprint, or its comment")
    for action in (listing, add, remove):
        help = "print all your keys as JSON"
        action.add_argument("--json", action="store_true", default=SUPPRESS, help=help)
    return parser


def _read(name: str) -> list[PublicKey]:
    with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
        data = file.read(MAX_KEY_FILE + 1)
    source = "standard input" if name == "-" else name
    if len(data) > MAX_KEY_FILE:
        raise Fault(f"{source} is over the limit of {MAX_KEY_FILE >> 10} KiB for a file of keys")
    keys = []
    place = source
    try:
        for number, line in enumerate(decode(data).split("\n"), start=1):
            place = f"{source} line {number}"
            if line.strip() and not line.lstrip().startswith("#"):
                keys.append(PublicKey.parse(line))
    except ValueError as error:
        raise Fault(f"{place}: {error}") from None
    if not keys:
        raise Fault(f"{source} holds no key")
    return keys


def _fingerprint(word: str, known: list[dict[str, Any]]) -> str:
    found = [key["fingerprint"] for key in known if word in (key["fingerprint"], key["comment"])]
    if not found:
        raise Fault(f"you have no key with the fingerprint or the comment {quoted(word)}")
    if len(found) > 1:
        problem = f"{counted(len(found), 'key')} have the comment {quoted(word)}"
        raise Fault(f"{problem}; give a fingerprint")
    return str(found[0])
