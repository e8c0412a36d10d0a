"""What to use in place of a flag that a command does not have."""

import argparse
import re
from collections.abc import Sequence
from difflib import get_close_matches

_WHOLE_NODES = "jobs get whole nodes; choose them as in --where"
#: Flags of Slurm and PBS, with the flag of ours that a command needs for the advice to apply.
_HABITS = {
    "--nodes": ("-n", "use -n NODES"),
    "-N": ("-n", "use -n for the number of nodes, or --jobname for a name"),
    "--ntasks": ("--proccount", "use -n for the number of nodes, and --proccount for processes"),
    "-l": ("-n", "use -n NODES, -t TIME and --where EXPRESSION"),
    "--walltime": ("-t", "use -t TIME"),
    "--job-name --name": ("--jobname", "use --jobname NAME"),
    "-J": ("--jobname", "use --jobname for a name, or qsub's --array for an array"),
    "-p --partition --qos": ("-n", "name a queue with qsub -q, or with qmove"),
    "--reservation": ("-q", "use -q with the reservation's queue, which showres lists"),
    "--account": ("-A", "use -A PROJECT"),
    "-C --constraint --gres --gpus -G": ("--where", "use --where, as in --where 'gpus >= 1'"),
    "--mem --mem-per-cpu": ("--where", f"{_WHOLE_NODES} 'memory >= 64G'"),
    "-c --cpus-per-task --ntasks-per-node": ("--where", f"{_WHOLE_NODES} 'cores >= 16'"),
    "--exclusive": ("-n", "leave it out, since jobs always get whole nodes"),
    "-w --nodelist": ("--where", "use --where 'name in (node[01-04])'"),
    "-x --exclude": ("--where", "use --where 'name != node07'"),
    "--dependency -W": ("--after-any", "use --dependencies, --after-any or --after-failure"),
    "-a": ("--begin", "use --begin for a time, or qsub's --array for an array"),
    "-b": ("--begin", "use --begin TIME"),
    "-V --get-user-env": ("--export", "use --export ALL"),
    "-D --chdir --workdir": ("--cwd", "use --cwd DIR"),
    "-H --hold": ("--held", "use --held"),
    "-m --mail-user --mail-type": ("-M", "use -M ADDRESS, which gets mail at the start and end"),
    "-j": ("-e", "give -o and -e the same file"),
    "--immediate": ("--now", "use --now"),
    "--pty": ("-I", "use -I"),
    "--parsable": ("-I", "leave it out, since qsub prints the id alone"),
    "--wrap": ("-I", "name the command as the script, as in: qsub /bin/sh -c 'COMMAND'"),
}


def unknown_flag(parser: argparse.ArgumentParser, words: Sequence[str]) -> str | None:
    """The first of these words that looks like a flag, and is none of the parser's."""
    flags = _actions(parser, words)
    for word in words[: words.index("--")] if "--" in words else words:
        name = word.partition("=")[0]
        is_known = word[:2] in flags or any(flag.startswith(name) for flag in flags)
        if re.fullmatch(r"--?[A-Za-z]\S*", name) and not is_known:
            return word
    return None


def hint(parser: argparse.ArgumentParser, word: str, typed: Sequence[str]) -> str:
    """The end of a message about an unknown flag. `typed` is the whole command line."""
    actions = _actions(parser, typed)
    name = word.partition("=")[0]
    if "--role" in actions:  # Only the commands that describe a job.
        habit = name if name.startswith("--") else name[:2]
        for theirs, (ours, advice) in _HABITS.items():
            if habit in theirs.split() and ours in actions:
                return f"; {advice}"
    shown = [flag for flag, action in actions.items() if action.help != argparse.SUPPRESS]
    by_letters = {flag.lstrip("-"): flag for flag in shown}
    close = get_close_matches(name.lstrip("-")[:100], by_letters, n=1, cutoff=0.7)
    return f"; did you mean {by_letters[close[0]]}?" if close else ""


def _actions(parser: argparse.ArgumentParser, typed: Sequence[str]) -> dict[str, argparse.Action]:
    """By flag, with those of the sub-command that was typed."""
    found = {flag: action for action in parser._actions for flag in action.option_strings}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word in [word for word in typed if word in action.choices][:1]:
                found |= _actions(action.choices[word], typed)
    return found
