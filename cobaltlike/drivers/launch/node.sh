# The node's half of the SSH launcher, for any POSIX shell; busybox is enough. Three shells use it:
#
#   the keeper   reads it from standard input, then the relay's commands; cleans up when they end
#   run          has the job's streams, and waits for the script
#   become       turns into the script
#
# ssh.py puts the functions of core/script_copy.sh above it.
#
# A job's processes are known by their limit on file locks, set to a number of the job's own.
# Linux ignores that limit, shows it to everyone, and keeps it through setsid, env -i and the
# death of a parent, so it finds what a process group or the environment would miss.

mark() {
    echo $((1000000000 + keeper))
}

marked() {
    printf '%s\n' /proc/[0-9]*/limits | xargs grep -ls "^Max file locks .* $(mark) " |
        cut -d/ -f3 | sort -n
}

# Until only zombies are left, or those that we may not signal or that the kernel holds on to.
sweep() {
    for round in 0 0 0 0 0 0 0 0 1 1 1 1 1; do
        alive=''
        for pid in $(marked); do
            kill -9 "$pid" 2>/dev/null && grep -qs '^State:.[^ZX]' "/proc/$pid/status" && alive=1
        done
        [ -n "$alive" ] || return 0
        sleep "$round"
    done
}

tell() {
    printf '@cobaltlike %s\n' "$*"
}

fail() {
    clean_up
    tell failed "$1"
    exit
}

# The folder goes first: a script that is just starting is either found, or finds it gone.
clean_up() {
    trap - EXIT
    [ -z "$tag" ] || remove_copy "$original" "$tag" "$dir"
    [ -z "$dir" ] || rm -rf "$dir"
    sweep
}

begin() { # SCRATCH
    keeper=$$ dir='' tag=''
    trap '' HUP PIPE
    trap clean_up EXIT
    trap exit INT TERM
    for tool in base64 cut find grep mktemp setsid sort xargs; do
        command -v $tool >/dev/null || fail "the image lacks $tool, which the launcher needs"
    done
    dir=$(mktemp -d "$1/cobaltlike.XXXXXX") || fail "cannot make a folder in $1"
}

receive() { # NAME
    base64 -d >"$dir/$1" || fail "cannot write $dir/$1"
}

locate() {
    case $(cat "$dir/program") in
    /*) [ -e "$(cat "$dir/program")" ] || { tell lacks && return; } ;;
    esac
    tell ready "$dir/node.sh run $dir $keeper"
}

adopt() {
    program=$(cat "$dir/program")
    program=$dir/bin/${program##*/}
    mkdir "$dir/bin" && mv "$dir/shipped" "$program" && chmod 700 "$program" &&
        printf %s "$program" >"$dir/program" || fail "cannot write $program"
    [ -x "$program" ] || fail "$dir allows no programs; give the launcher another scratch folder"
    locate
}

copy_submitted() { # TAG
    original=$(cat "$dir/program") tag=$1
    place_copy "$dir/submitted" "$original" "$tag" "$dir" >"$dir/program" ||
        fail "$dir is full or allows no programs; give the launcher another scratch folder"
    locate
}

# It is noted first, for a script that has yet to start. The script gets it before its children,
# or it might see one of them die, and carry on.
signal() { # NUMBER
    echo "$1" >>"$dir/signals"
    pids=$(marked)
    script=$(cat "$dir/pid" 2>/dev/null)
    for pid in $pids; do
        [ "$pid" != "$script" ] || kill "-$1" "$pid" 2>/dev/null
    done
    for pid in $pids; do
        [ "$pid" = "$script" ] || kill "-$1" "$pid" 2>/dev/null
    done
}

finish() {
    verdict=$(cat "$dir/verdict" 2>/dev/null)
    clean_up
    tell "${verdict:-unfinished}"
    exit
}

# $? is the same after `exit 139` and SIGSEGV, but only a signal makes the shell print a notice.
run() { # DIR KEEPER
    dir=$1 keeper=$2
    exec 3>&2 2>"$dir/notices"
    setsid /bin/sh "$dir/node.sh" become "$dir" "$keeper"
    status=$?
    verdict="exited $status"
    [ $status -le 128 ] || [ ! -s "$dir/notices" ] || verdict="killed $((status - 128))"
    [ -e "$dir/verdict" ] || echo "$verdict" >"$dir/verdict"
    sweep
    exit 0
}

become() { # DIR KEEPER
    dir=$1 keeper=$2
    echo $$ >"$dir/pid"
    # Shells differ in their letter for this limit.
    ulimit -x "$(mark)" 2>/dev/null || ulimit -w "$(mark)" 2>/dev/null
    if ! grep -q "^Max file locks .* $(mark) " /proc/$$/limits; then
        echo "failed cannot raise the limit on file locks; make it unlimited" >"$dir/verdict"
        exit
    fi
    for number in $(cat "$dir/signals" 2>/dev/null); do
        kill "-$number" $$
    done
    exec 2>&3 3>&-
    set -- "$(cat "$dir/program")" "$dir/nodes"
    . "$dir/job"
}

"$@"
