# What put.sh and get.sh share. The forker runs them on the head as the job's user,
# with the descriptors that forker/task.py lists for a relay. They need GNU tar and coreutils.
#
# scripts.py sets the variables that are not set here, and defines `host N`, which sets
# name, address, login and opening for the host of that number.
#
# Anybody can read a job's history, so the user's paths go only into the job's own files.

PATH=/usr/local/bin:/usr/bin:/bin
LC_ALL=C
export LC_ALL

# A node's shell takes its commands from the first line of its input, so no login shell reads
# them and no argument list shows them.
START='IFS= read -r text; eval "$(printf %b "$text")"'
NO_ROOM='system cannot write in the temporary folder of the head node'

over_ssh() { # CLIENT...
    "$@" -- "$address" "exec /bin/sh -c '$START'"
}

on_head() {
    /bin/sh -c "$START"
}

request() { # CALLS
    printf '%s\n' "$opening$node_functions$1"
}

# The status and the errors go to files, since this runs in a pipeline.
reach() {
    "$login" 2>"$tmp/errors.$number"
    echo $? >"$tmp/status.$number"
}

# Sets answer, and reads no further.
hear() {
    answer=''
    while IFS= read -r line; do
        case $line in
        *'@cobaltlike '*)
            answer=${line##*@cobaltlike }
            return
            ;;
        esac
        printf '%s\n' "$line" >"$tmp/greeting.$number" # Such as why the account is closed.
    done
}

last_lines() { # FILE...
    cat "$@" 2>/dev/null | grep -av -e '^.\?$' -e '^tar: Exiting with' | tail -n 3 | tail -c 1000
}

one_line() {
    printf %s "$1" | sed -z 's/\n/\\n/g; s/[[:cntrl:]]/?/g; s/\xc2[\x80-\x9f]/?/g'
}

note() { # TEXT
    stamp=$(LC_ALL=C date -u '+%a %b %d %T %Y +0000 (UTC)')
    printf '%s %s\n' "$stamp" "$(one_line "$1")" 2>/dev/null >>"$log"
}

problem() { # CAUSE PUBLIC [PRIVATE]
    printf '%s %s\n' "$1" "$(one_line "$2")${3:+$see_log}" >>"$tmp/problems"
    [ -z "$3" ] || note "$2: $3"
    [ -z "$3" ] || printf 'cobaltlike: %s\n' "$(one_line "$2: $3")" 2>/dev/null >>"$stderr"
}

# Whether tar's only complaint is a file that is still being written, such as a log.
is_only_growing() { # STATUS ERRORS
    [ "$1" = 1 ] && grep -aq 'file changed as we read it$' "$2" &&
        ! grep -a '^tar: ' "$2" | grep -aqv -e 'file changed as we read it$' -e 'socket ignored$'
}

# Reports a host that was not reached, or was lost. Fails if neither is so.
is_cut_off() { # ANSWER
    read -r status <"$tmp/status.$number"
    words=$(last_lines "$tmp/greeting.$number" "$tmp/errors.$number" | tr '\r\n' '  ')
    if [ -n "$1" ]; then
        [ "$status" = 255 ] || return 1
        problem node "lost $name during the copy" "$words"
        return 0
    fi
    case $status:$words in
    255: | 255:*'connect to host'* | 255:*'resolve hostname'* | 255:*'Connection '[crt]* | \
        255:*'banner exchange'* | 255:*'not responding'* | 255:*'Broken pipe'*)
        problem node "cannot reach $name: ${words:-ssh ended with status 255}"
        ;;
    *) problem system "cannot log in to $name: ${words:-ssh ended with status $status}" ;;
    esac
    return 0
}

# Runs a function for each host, `at_once` at a time. Fails if it had to stop them all.
on_each_host() { # FUNCTION
    running=0
    for number in $hosts; do
        [ "$running" -lt "$at_once" ] || await_one || return
        running=$((running + 1))
        {
            # Results are passed on in files, so none counts unless a file can be written.
            (host "$number" && "$1"; echo >"$tmp/ended.$number") && echo ended >&7 || echo full >&7
        } &
    done
    while [ "$running" -gt 0 ]; do
        await_one || return
    done
}

await_one() {
    read -r news <&7
    running=$((running - 1))
    [ "$news" = ended ] && return
    trap '' TERM
    kill -TERM -$$
    [ "$news" = stop ] || printf %s "$NO_ROOM" >&3
    return 1
}

begin() {
    if ! tmp=$(mktemp -d) || ! mkfifo "$tmp/news"; then
        printf %s "$NO_ROOM" >&3
        exit 1
    fi
    trap 'rm -rf "$tmp"' EXIT
    exec 7<>"$tmp/news"
    { read -r _ <&5 && echo stop >&7; } &
}

has_lost_a_host() {
    grep -aqs '^node ' "$tmp/problems"
}

# Ends with the first problem, if there is any. A host that may yet answer goes first.
report_problems() { # [ADDITION]
    [ -e "$tmp/problems" ] || return 0
    [ -s "$tmp/problems" ] || echo "$NO_ROOM" >&3
    more=$(($(wc -l <"$tmp/problems") - 1))
    printf %s "$(sort -s -k1,1 "$tmp/problems" | head -n 1)" >&3
    [ "$more" -le 0 ] || printf ' (and %s more)' "$more" >&3
    printf %s "${1:+; $1}" >&3
    exit 1
}
