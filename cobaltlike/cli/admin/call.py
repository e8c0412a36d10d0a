"""Make one RPC call, and print the reply as JSON.

Each argument is JSON, or else a plain word, which is sent as text. The call is never repeated.
So 1000 is a number, and '"1000"' is text. One that begins with [, { or " must be JSON. Put --
before a word that begins with a dash. If the reply is lost, the call may have taken effect.

examples:
  cobaltlike call system listMethods
  cobaltlike call scheduler methodHelp explain_job
  cobaltlike call scheduler explain_job 1000
  cobaltlike call queue-manager get_jobs '[{"jobid": "*", "state": "queued"}]'
  cobaltlike call system nodes_down '["node07"]' null 'bad fan'
"""

import json
from typing import Any

from cobaltlike.cli.common.arguments import Parser, checked
from cobaltlike.cli.common.calls import call_once
from cobaltlike.cli.common.output import print_json
from cobaltlike.faults import Code, Fault
from cobaltlike.parsing.text import quoted

COMPONENTS = ("system", "scheduler", "queue-manager", "service-location", "image-store", "console")


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    add = parser.add_argument
    add("component", metavar="COMPONENT", choices=COMPONENTS, help="%(choices)s")
    add("method", metavar="METHOD", help="listMethods names them")
    add("values", metavar="ARGUMENT", nargs="*", type=checked(_value), default=[], help="in order")
    options = parser.parse_args(arguments)
    try:
        print_json(call_once(options.component, options.method, *options.values))
    except Fault as fault:
        if fault.code < Code.RESERVATION:
            raise  # The lower codes say no more than the message does.
        raise Fault(f"{fault} (fault {fault.code})") from None
    return 0


def _value(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=str)
    except RecursionError:
        raise ValueError(f"{quoted(text)} is nested too deeply") from None
    except ValueError as error:
        if text.lstrip().startswith(("[", "{", '"')):
            raise ValueError(f"{quoted(text)} is not JSON: {error}") from None
        return text
