# The node's side of a remote run, for any POSIX shell; busybox is enough. Three shells use it:
#
#   the head's   reads it from ssh, and then the follower's commands; it may end at any moment
#   supervise    is detached from ssh; waits for the script, stores its output, and keeps its time
#   become       turns into the script
#
# node.py puts the functions of host/script_copy.sh above it, and sets dir, mark, reboots, program,
# tag, grace, reboot_wait, merged and stays_home. All three work in the run's folder, $dir.
#
# What has happened is recorded in empty files, is.FACT, which a full disk can still take:
#
#   moved       the job's folder is missing       stopping   the supervisor got SIGTERM
#   lost        output could not be stored        ended      the script has ended
#   unmarked    the limit below cannot be set     exited.N   with this status,
#   walltime    its time ran out                  killed.N   or by this signal
#   ending      it was sent SIGTERM or SIGKILL    cut        a shutdown may have ended it
#   lingering   a process outlived the sweep      over       the result stands
#   closed      all its output is stored
#   unsignalled it ended, and had asked for no reboot, before it was sent SIGTERM or SIGKILL
#
# A job's processes are known by their limit on file locks, set to a number of the job's own.
# Linux ignores that limit, shows it to everyone, and keeps it through setsid, env -i and the
# death of a parent, so it finds what a process group or the environment would miss.

note() { # FACT
    true >"is.$1"
}

save() {
    sync is.* out.* err.* . 2>/dev/null
}

read_clock() {
    read -r now _ </proc/uptime
    now=${now%.*}
}

marked() {
    printf '%s\n' /proc/[0-9]*/limits | xargs grep -ls "^Max file locks .* $mark " |
        cut -d/ -f3 | sort -n
}

# Fails if any are left that we may not signal, or that the kernel holds on to.
sweep() {
    for round in 0 0 0 0 0 0 0 0 1 1 1 1 1; do
        alive='' foreign=''
        for pid in $(marked); do
            grep -qs '^State:.[^ZX]' "/proc/$pid/status" && runs=1 || runs=''
            if kill -9 "$pid" 2>/dev/null; then
                alive=$alive$runs
            elif [ -e "/proc/$pid" ]; then
                foreign=$foreign$runs
            fi
        done
        [ -n "$alive" ] || break
        sleep "$round"
    done
    [ -z "$alive$foreign" ]
}

# One that is repeated under the same ID does nothing. It is recorded first, for a script that has
# yet to start. The script gets it before its children, or it might see one die, and carry on.
signal() { # ID NUMBER
    [ ! -e "sent.$1" ] || return 0
    case $2 in 9 | 15) note ending ;; esac
    echo "$2" >>signals
    pids=$(marked)
    script=$(cat pid 2>/dev/null)
    true >"sent.$1"
    for pid in $pids; do
        [ "$pid" != "$script" ] || kill "-$2" "$pid" 2>/dev/null
    done
    for pid in $pids; do
        [ "$pid" = "$script" ] || kill "-$2" "$pid" 2>/dev/null
    done
}

is_shutting_down() {
    [ ! -e /run/nologin ] || return 0
    [ -d /run/systemd/system ] || return
    [ "$(systemctl is-system-running 2>/dev/null)" != stopping ] || return 0
    # While a program delays the shutdown, only logind knows of it.
    set -- org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager
    [ "$(busctl get-property "$@" PreparingForShutdown 2>/dev/null)" = 'b true' ]
}

# Busybox's init gives up its signal handlers when it begins to shut down.
init_has_handlers() {
    grep -qs '^SigCgt:.*[1-9a-f]' /proc/1/status
}

# The head's commands. Each answer ends with $token and a sign.

answer() {
    printf '%s+' "$token"
}

fail() { # REASON
    [ -h "$dir/owner.$reboots" ] || remove
    printf '%s%s-' "$1" "$token"
    exit
}

greet() {
    home=$PWD
    umask 077
    cd /
    for tool in cut dd find grep head mkfifo setsid sort stat sync tail xargs; do
        command -v $tool >/dev/null || fail "the image lacks $tool, which the launcher needs"
    done
    read -r boot </proc/sys/kernel/random/boot_id
    printf '%s %s' "$boot" "$home"
}

enter() {
    [ ! -h "$dir" ] && [ -O "$dir" ] && cd "$dir"
}

# A folder whose script has not been started in this boot is made anew.
prepare() {
    if enter && [ -h "owner.$reboots" ]; then
        printf started
        return
    fi
    ! enter || remove
    # What the last boot left must not come back if this one ends suddenly.
    [ "$reboots" = 0 ] || sync
    if [ "${dir%/*}" = /var/tmp ] && [ ! -d /var/tmp ]; then
        (umask 022 && mkdir -p /var/tmp && chmod 1777 /var/tmp)
    fi
    mkdir "$dir" && cd "$dir" && mkfifo pipe.out pipe.err ||
        fail "cannot make a folder in ${dir%/*}"
    case $program in
    /*) [ -n "$tag" ] || [ -e "$program" ] || printf lacks ;;
    esac
}

# The bytes are sent only after the first answer, or this shell would read them as commands.
receive() { # NAME COUNT
    answer
    head -c "$2" >>"$1" || fail "cannot write $dir/$1; is its disk full?"
}

choose_program() {
    path=$program
    if [ -n "$tag" ]; then
        path=$(place_copy "$dir/submitted" "$program" "$tag" "$dir")
    elif [ -e shipped ]; then
        path=$dir/bin/${program##*/}
        mkdir bin && mv shipped "$path" && chmod 700 "$path" && [ -x "$path" ]
    fi && printf %s "$path" >program ||
        fail "$dir is full or allows no programs; give the launcher another scratch folder"
}

# It is written over the old one, which needs no room. The clock's fraction is rounded up.
allow() { # SECONDS
    read_clock
    printf '%-20s\n' $((now + 1 + $1)) 1<>deadline
}

# The second setsid forks. With & instead, the script would have SIGINT and SIGQUIT ignored.
start() {
    said=$(setsid setsid /bin/sh "$dir/node.sh" supervise "$home" </dev/null 2>/dev/null)
    [ -n "$said" ] || [ -h "owner.$reboots" ] || fail "cannot start a process in $dir"
}

# It takes the supervisor's place, so that none can start.
forbid_start() {
    ! ln -sT /dev/null "$dir/owner.$reboots" 2>/dev/null || printf done
}

# The head is at these two segments, so it has those before them. The order matters: what is
# printed later is at least as new as what was printed before.
look() { # OUT ERR
    enter || { echo gone && return; }
    for copied in "out.$(($1 - 1))" "err.$(($2 - 1))"; do
        [ ! -e "$copied" ] || rm -f "$copied"
    done
    [ ! -h "owner.$reboots" ] || echo started
    if [ "owner.$reboots" -ef . ]; then
        echo supervised
    elif [ "owner.$reboots" -ef /dev/null ]; then
        echo forbidden
    elif [ -e is.stopping ] && is_shutting_down; then
        echo down
    fi
    echo is.*
    stat -c %n=%s "out.$(($1 + 1))" "err.$(($2 + 1))" "out.$1" "err.$2" 2>/dev/null
}

send() { # NAME OFFSET COUNT
    tail -c "+$(($2 + 1))" "$1" 2>/dev/null | head -c "$3"
}

stop() {
    if enter && [ "owner.$reboots" -ef . ]; then
        owner=$(readlink "owner.$reboots") && owner=${owner#/proc/}
        kill -9 "-${owner%/cwd}" 2>/dev/null
    fi
    sweep || printf lingering
}

remove() {
    [ -z "$tag" ] || remove_copy "$program" "$tag" "$dir"
    ! enter || { cd / && rm -rf "$dir"; }
}

# The supervisor and its children.

supervise() { # HOME
    trap 'note stopping' TERM
    trap : HUP
    # Only one can make this link, and it leads back here for as long as that one lives.
    ln -sT "/proc/$$/cwd" "owner.$reboots" || exit
    (echo started) # If the head's shell is gone, SIGPIPE ends only this subshell.
    exec >/dev/null
    [ "$reboot_wait" != 0 ] && init_has_handlers && had_handlers=1 || had_handlers=''
    keep_time &
    store out <pipe.out &
    stores=$!
    store err <pipe.err &
    stores="$stores $!"
    run_script "$1"
    [ "$reboot_wait" = 0 ] || await_reboot
    sweep || note lingering
    [ -e is.cut ] || note over
    for each in $stores; do
        while kill -0 "$each"; do wait "$each"; done
    done
    note closed
    save
    kill -9 0
}

# $? is the same after `exit 139` and SIGSEGV, but only a signal makes the shell print a notice.
run_script() { # HOME
    exec 4>pipe.out 5>pipe.err 2>notices
    setsid /bin/sh "$dir/node.sh" become "$1"
    status=$?
    result=exited.$status
    [ $status -le 128 ] || [ ! -s notices ] || result=killed.$((status - 128))
    exec 2>/dev/null 4>&- 5>&-
    note ended
    [ -e is.ending ] || [ "$reboot_wait" != 0 ] || note unsignalled
    # In a shutdown, our own SIGTERM may come a moment after the script's.
    case $status in
    129 | 137 | 143) [ -e signals ] || [ -e is.stopping ] || sleep 2 ;;
    esac
    [ ! -e is.stopping ] || note cut
    note "$result"
}

# `reboot` returns at once, so a script that has called it may end before the node goes down.
await_reboot() {
    save
    waited=0
    until [ -e is.ending ] || [ -e is.stopping ]; do
        if [ $waited -ge "$reboot_wait" ] && ! is_shutting_down; then
            [ -n "$had_handlers" ] && ! init_has_handlers || break
        fi
        sleep 1
        waited=$((waited + 1))
    done
    [ ! -e is.stopping ] || note cut
    [ -e is.stopping ] || [ -e is.ending ] || note unsignalled
}

# It also records a shutdown, since the supervisor's trap waits for the script to end.
keep_time() {
    trap 'note stopping; save' TERM
    trap : HUP
    until [ -e is.ending ]; do
        read -r deadline <deadline || return
        doze "$deadline" && continue
        [ ! -e is.ended ] || return
        note walltime
        signal term 15
        break
    done
    read_clock
    deadline=$((now + 1 + grace))
    while doze $deadline; do :; done
    signal kill 9
}

# Sleeps for a part of the time up to a deadline. Fails if that has passed.
doze() { # DEADLINE
    read_clock
    [ "$now" -lt "$1" ] || return
    sleep $(($1 - now < 5 ? $1 - now : 5)) &
    wait $!
    return 0
}

# Stores a stream as NAME.0, NAME.1 and so on, which the head removes as it gets them. The script
# writes to a pipe, because `echo >/dev/stderr` would empty a file.
store() { # NAME
    trap '' HUP TERM
    segment=0 blocks=16
    while :; do
        if counts=$(LC_ALL=C dd bs=16384 count=$blocks 2>&1 >>"$1.$segment"); then
            counts=${counts%% records in*} # Whole and partial reads, perhaps after a warning.
            [ $((${counts##*[!0-9+]})) -eq $blocks ] || return
        else
            note lost
        fi
        segment=$((segment + 1))
        until true >>"$1.$segment" && has_room "$1.$((segment - 1))"; do
            [ -d "$dir" ] || return
            sleep 1
        done
    done
}

# Sets blocks, for a segment that takes at most a quarter of the free space. Fails if little is
# free, and the head can free more. A file system in memory may give its size as 0.
has_room() { # PREVIOUS
    set -- "$1" $(stat -f -c '%a %b %S' .) 0 0 0
    free=$(($2 * $4)) size=$(($3 * $4))
    blocks=$((size == 0 || free > 268435456 ? 4096 : free / 65536 + 1))
    [ $blocks -ge 4096 ] || [ $free -ge $((size / 10)) ] || [ ! -e "$1" ]
}

become() { # HOME
    echo $$ >pid
    # Shells differ in their letter for this limit.
    ulimit -x "$mark" 2>/dev/null || ulimit -w "$mark" 2>/dev/null
    if ! grep -q "^Max file locks .* $mark " /proc/$$/limits; then
        note unmarked
        exit 126
    fi
    for number in $(cat signals 2>/dev/null); do
        kill "-$number" $$
    done
    [ ! -e stdin ] || exec <stdin
    [ -z "$merged" ] || exec 5>&4
    exec >&4 2>&5 4>&- 5>&-
    home=$1
    set -- "$(cat program)" "$dir" "$reboots" "$stays_home"
    cd "$home" || cd /
    . "$dir/job"
}

"$@"
