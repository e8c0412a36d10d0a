# A node's part in staging files. It needs a POSIX shell and tar; busybox is enough.
#
# scripts.py sets `top`, which holds the working folder, and adds the calls. A login may
# print anything, so the head reads only what follows an answer.

LC_ALL=C
export LC_ALL

answer() {
    echo "@cobaltlike $1"
}

is_ours() {
    [ -d "$top" ] && [ -O "$top" ] && [ ! -h "$top" ]
}

make_folder() {
    answer begun
    mkdir -m 700 "$top" 2>/dev/null
    is_ours && mkdir -p "$top/work" && cd "$top/work" && return
    echo "cannot make the folder $top" >&2
    exit 2
}

remove_folder() {
    is_ours || return 0
    cd / && chmod -R u+rwx "$top" 2>/dev/null
    rm -rf "$top"
}

meets_a_folder() { # FROM INTO
    for entry in "$1"/*; do
        [ ! -d "$2/${entry##*/}" ] || return 0
    done
    return 1
}

merge() { # FROM INTO
    meets_a_folder "$1" "$2" || mv -f "$1"/* "$2" 2>/dev/null # The loop does what is left.
    for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        [ -e "$entry" ] || continue
        if [ ! -d "$2/${entry##*/}" ]; then
            mv -f "$entry" "$2/${entry##*/}" || return
        elif [ -d "$entry" ]; then
            merge "$entry" "$2/${entry##*/}" || return
        else
            echo "$2/${entry##*/} is a folder" >&2
            return 1
        fi
    done
}

# The archive's last member is `end`, since tar does not notice a cut between two members.
receive() { # FOLDER
    trap '' HUP PIPE
    mkdir -p "$1" && cd "$1" || exit 2
    incoming=./.${top##*/}
    rm -rf "$incoming"
    mkdir -m 700 "$incoming" || exit 2
    (cd "$incoming" && tar -xof - && cat >/dev/null) && [ -e "$incoming/end" ] &&
        merge "$incoming/files" .
    status=$?
    rm -rf "$incoming"
    if [ "$status" != 0 ]; then
        remove_folder # The job will not start, and the head may be gone.
        exit 2
    fi
    # The job may crash its node at once, and still needs its inputs after the reboot.
    sync -f . 2>/dev/null || sync
}

# An allocation's client removes the folder once it has fetched the outputs itself.
require_folder() {
    is_ours && return
    answer gone
    exit 0
}

look_in() { # FOLDER
    case $1 in
    /*) ;;
    *) is_ours && cd "$top/work" 2>/dev/null || send ;;
    esac
    [ -d "$1" ] || send
    cd "$1" && return
    answer none
    exit 2
}

send() { # MATCH...
    if [ $# = 0 ] || { [ ! -e "$1" ] && [ ! -h "$1" ]; }; then
        answer none
        exit 0
    fi
    answer archive
    export TAR_OPTIONS=--no-unquote # Or GNU tar would read a backslash in a name as an escape.
    exec tar -chf - "$@"
}
