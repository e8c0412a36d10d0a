# Fetches the outputs, and removes each working folder whose outputs are safe. It follows
# head.sh.
#
# `output N` sets calls, pattern, into and own_part, and defines `is_wanted NAME`. Each download is
# unpacked in a hidden folder within its target. Whole downloads are then moved into place, in the
# order of the hosts.

# Sets incoming.
make_room() { # FOLDER OUTPUT
    incoming=$1/.cobaltlike-$task-$name-$2
    mkdir -p "$1" && remove "$incoming" && mkdir -m 700 "$incoming"
}

remove() {
    [ ! -d "$1" ] || chmod -R u+rwx "$1"
    rm -rf "$1"
}

# For a target that cannot be written, as when it is a path of the client's own machine.
make_room_elsewhere() { # OUTPUT
    for spare in "$HOME/cobaltlike-outputs/$jobid" "/var/tmp/cobaltlike-outputs-$task"; do
        (umask 077 && mkdir -p "$spare") && [ -O "$spare" ] && [ ! -h "$spare" ] &&
            make_room "$spare$own_part" "$1" || continue
        printf %s "$spare" >"$tmp/spare"
        return 0
    done
    return 1
}

# A file whose time is `since_ms` by the clock of the target's file server, which may be wrong.
# The time that we take over it must not count as that clock's error.
mark_cutoff() {
    before=$(($(date +%s%3N) - 20)) # Files get their times from a coarser clock.
    : >cutoff || return
    after=$(date +%s%3N) theirs=$(date -r cutoff +%s%3N)
    skew=$((theirs < before ? theirs - before : theirs > after ? theirs - after : 0))
    cutoff_ms=$(((since_ms < after ? since_ms : after - 1000) + skew))
    touch -d "$(printf '@%d.%03d' $((cutoff_ms / 1000)) $((cutoff_ms % 1000)))" cutoff
}

# A job can forge what its node sends. tar refuses names with .., links are made to lead nowhere,
# and only files and folders are kept.
unpack() { # OUTPUT
    make_room "$into" "$1" 2>/dev/null || make_room_elsewhere "$1" 2>/dev/null ||
        { echo "neither $into nor any spare folder can be written" >&2; return 1; }
    printf %s "$incoming" >"$tmp/incoming.$number.$1" || return
    cd "$incoming" && mark_cutoff && mkdir files && cd files &&
        tar --no-same-owner --no-same-permissions --transform='s,.*,/dev/null,RH' -xf - &&
        cat >/dev/null && chmod -R u+rwX,ug-s . && find . ! -type f ! -type d -delete && sync -f .
}

take_answer() { # OUTPUT
    hear
    printf '%s\n' "$answer" >"$tmp/answer.$number"
    [ "$answer" = archive ] && unpack "$1" 2>"$tmp/unwritten.$number" && : >"$tmp/whole.$number.$1"
}

keep_folder() {
    : >"$tmp/keep.$number"
}

# Fails if there is nothing more to ask of this host.
download() { # OUTPUT
    output "$1"
    request "$calls" | reach | take_answer "$1"
    read -r answer <"$tmp/answer.$number"
    ! is_refusal "$answer" || return 1
    if [ "$answer" = gone ]; then
        keep_folder
        return 1
    fi
    [ -z "$answer" ] || : >"$tmp/is_due"
    [ "$answer" != archive ] || : >"$tmp/matched.$1"
    # ssh fails too when we stop reading, but that is no fault of the node's.
    if [ "$answer" = archive ] && [ ! -e "$tmp/whole.$number.$1" ] &&
        ! grep -aq -e 'Unexpected EOF' -e 'not look like a tar' "$tmp/unwritten.$number"; then
        problem system "output $1 of $name could not be stored" \
            "$(last_lines "$tmp/unwritten.$number")"
        keep_folder
    elif is_cut_off "$answer"; then
        keep_folder
        : >"$tmp/is_unsure"
        return 1
    elif [ "$status" != 0 ] && ! is_only_growing "$status" "$tmp/errors.$number"; then
        problem system "$name could not read all of output $1" "${words:-status $status}"
        keep_folder
    elif [ "$answer" = archive ] && [ ! -e "$tmp/whole.$number.$1" ]; then
        problem system "output $1 of $name was cut short"
        keep_folder
    fi
    return 0
}

download_all() {
    for each in $outputs; do
        once_it_lets_us_in download "$each" || break
    done
    if [ -n "$is_refused" ]; then
        keep_folder
        : >"$tmp/is_unsure"
    fi
    : >"$tmp/finished.$number"
}

is_folder() {
    [ -d "$1" ] && [ ! -h "$1" ]
}

# A file that is newer than the cutoff is another node's, another job's or the user's, and stays.
place() { # FROM TO SUFFIX NEXT_SUFFIX
    if [ ! -e "$2" ] && [ ! -h "$2" ]; then
        mv -nT "$1" "$2"
        [ -e "$1" ] || return 0
        [ -e "$2" ] || return 1
    fi
    if [ -d "$1" ] && is_folder "$2"; then
        merge "$1" "$2"
        return
    elif [ ! -d "$1" ] && ! is_folder "$2"; then
        if [ -z "$(find "$2" -maxdepth 0 -cnewer "$incoming/cutoff")" ]; then
            mv -fT "$1" "$2"
            return
        fi
        [ -f "$2" ] && cmp -s "$1" "$2" && return
    fi
    renamed=$((renamed + 1))
    [ "$renamed" -gt 100 ] || note "$2 is taken, so the one from $name gets the suffix .$3"
    place "$1" "$2.$3" "$4" "$3"
}

# Does what `place` would for the usual cases, a free name or an older file, without a process for
# each file. `place` meets any error again, and reports it.
place_in_bulk() ( # FROM INTO
    cd "$1" || exit
    exec 2>/dev/null
    find . -mindepth 1 -maxdepth 1 -exec mv -n -t "$2" {} +
    older='find "$@" -maxdepth 0 ! -type d ! -cnewer "$0" -print0'
    find . -maxdepth 1 -type f -print0 | (cd "$2" && xargs -0r sh -c "$older" "$incoming/cutoff") |
        xargs -0r mv -f -t "$2"
)

merge() { # FROM INTO
    place_in_bulk "$1" "$2"
    for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        [ -e "$entry" ] || continue
        if [ -n "$in_array" ]; then
            place "$entry" "$2/${entry##*/}" "$jobid" "$name" || is_stuck=yes
        else
            place "$entry" "$2/${entry##*/}" "$name" "$jobid" || is_stuck=yes
        fi
    done
}

# Other jobs may deliver to the same folder. Some file systems have no lock for that.
merge_in_turn() {
    flock -w 10 8 2>/dev/null
    for entry in "$incoming"/files/* "$incoming"/files/.[!.]* "$incoming"/files/..?*; do
        [ -e "$entry" ] || continue
        if ! is_wanted "${entry##*/}"; then
            remove "$entry" || return
        elif [ -n "$set_aside" ]; then
            # The next run must find its inputs as they were, and its outputs' names free.
            mv -T --backup=numbered "$entry" "$entry$set_aside" || return
        fi
    done
    merge "$incoming/files" "${incoming%/*}"
}

deliver() { # OUTPUT
    [ -s "$tmp/incoming.$number.$1" ] || return 0
    incoming=$(cat "$tmp/incoming.$number.$1")
    if [ -e "$tmp/whole.$number.$1" ]; then
        output "$1"
        is_stuck=''
        merge_in_turn 2>"$tmp/errors" 8<"${incoming%/*}" || is_stuck=yes
        if [ -n "$is_stuck" ]; then
            problem system "output $1 of $name could not be moved into place" \
                "$(last_lines "$tmp/errors"); the rest is in $incoming/files"
            keep_folder
            return
        fi
        delivered=yes
    fi
    remove "$incoming"
}

deliver_all() {
    delivered='' renamed=0
    for number in $hosts; do
        host "$number"
        for each in $outputs; do
            deliver "$each"
        done
        [ -e "$tmp/finished.$number" ] || note "$name had not sent all its outputs in time"
    done
    [ "$renamed" -le 100 ] || note "$((renamed - 100)) more names were taken"
    [ -z "$delivered" ] ||
        note "the outputs that arrived are in place${set_aside:+, with the suffix $set_aside}"
}

report_missing() {
    [ -e "$tmp/is_due" ] || return 0
    [ -z "$down" ] || problem system "$down not up"
    [ ! -e "$tmp/is_unsure" ] || return 0
    for each in $outputs; do
        output "$each"
        [ -e "$tmp/matched.$each" ] || problem system "nothing matches output $each" "$pattern"
    done
}

remove_if_safe() {
    [ -e "$tmp/keep.$number" ] || request remove_folder | "$login" >/dev/null 2>&1
}

# Sets where, if the user may not expect the outputs to be where they are.
tell_place() {
    where=''
    if [ -s "$tmp/spare" ]; then
        where="the head node cannot write their target, so outputs are in $(cat "$tmp/spare")"
        note "$where"
    elif [ -n "$delivered" ] && [ -n "$is_allocation" ]; then
        where='the head node has saved its outputs'
    fi
}

main() {
    begin
    delivered=''
    if [ -n "$outputs" ]; then
        on_each_host download_all
        is_late=$?
        deliver_all
        [ "$is_late" = 0 ] || exit 1
        report_missing
    fi
    # The next attempt starts over, so that it sees every match.
    [ -n "$is_first_attempt" ] && has_lost_a_host || on_each_host remove_if_safe
    tell_place
    report_problems "$where"
    printf %s "${where:+system $where}" >&3
    exit 0
}
