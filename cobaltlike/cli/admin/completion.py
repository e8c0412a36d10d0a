"""Print the script that completes these commands in a shell.

It completes commands, flags and their choices, and asks the daemons for job ids, queues, nodes,
images and reservations. The script stays good when cobaltlike is upgraded, so it may be saved as
/etc/bash_completion.d/cobaltlike, or as _cobaltlike in zsh's fpath.

examples:
  source <(cobaltlike completion bash)    # in ~/.bashrc
  source <(cobaltlike completion zsh)     # in ~/.zshrc, after compinit
  cobaltlike completion fish | source     # in ~/.config/fish/config.fish
"""

from argparse import SUPPRESS

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.completing import complete

#: The exit status that has the shell complete file names instead.
_FILES = 3

_SCRIPTS = {
    "bash": r"""_cobaltlike() {
    local line=${COMP_LINE:0:COMP_POINT} found
    found=$(command cobaltlike completion bash --line="$line" 2>/dev/null)
    (( $? == @FILES@ )) && compopt -o default
    COMPREPLY=()
    [[ $found ]] && mapfile -t COMPREPLY <<<"$found"
    # Bash replaces only what follows the last = or : of the word.
    local word=${line##*[[:space:]]}
    COMPREPLY=("${COMPREPLY[@]#"${word%"$2"}"}")
}
complete -F _cobaltlike @COMMANDS@""",
    "zsh": r"""#compdef @COMMANDS@
_cobaltlike() {
    local found
    found=$(command cobaltlike completion zsh --line="${words[1,CURRENT-1]} $PREFIX" 2>/dev/null)
    if (( $? == @FILES@ )); then
        compset -P 1 '--*='
        _files
    else
        compadd -- ${(f)found}
    fi
}
if [[ $funcstack[1] == _cobaltlike ]]; then
    _cobaltlike
else
    compdef _cobaltlike @COMMANDS@
fi""",
    "fish": r"""function __cobaltlike
    set -l line (commandline --current-process --cut-at-cursor | string collect)
    command cobaltlike completion fish --line="$line" 2>/dev/null
    if test $status = @FILES@
        set -l word (commandline --current-token --cut-at-cursor)
        set -l parts (string match --regex -- '^(--[^=]*=|)(.*)' "$word")
        printf '%s\n' "$parts[2]"(__fish_complete_path "$parts[3]")
    end
end
for name in @COMMANDS@
    complete --command $name --no-files --arguments '(__cobaltlike)'
end""",
}


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("shell", choices=_SCRIPTS, help="your shell")
    parser.add_argument("--line", help=SUPPRESS)
    options = parser.parse_args(arguments)
    if options.line is None:
        script = _SCRIPTS[options.shell].replace("@FILES@", str(_FILES))
        print(script.replace("@COMMANDS@", " ".join(_installed())))
    elif (words := complete(options.line)) is None:
        return _FILES
    elif words:
        print("\n".join(words))
    return 0


def _installed() -> list[str]:
    from importlib.metadata import distribution  # Slow to import, and a Tab does not need it.

    return sorted(distribution("cobaltlike").entry_points.select(group="console_scripts").names)
