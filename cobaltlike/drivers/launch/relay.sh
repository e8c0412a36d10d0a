# The head's half of the SSH launcher. The forker runs it as the job's user, with the descriptors
# that forker/task.py lists. ssh.py sets node, address, program, opening and client() above it.
#
# It logs in twice. The keeper's connection takes commands for node.sh on 6, and brings its
# answers and ssh's own words on 7. The script's connection carries the job's streams and nothing
# else, so no output and no exit status of the script's can be mistaken for ssh's.

give_up() { # STATUS CAUSE REASON
    printf '%s %s' "$2" "$3" >&3
    exit "$1"
}

call_keeper() {
    pipes=$(mktemp -d) && mkfifo "$pipes/orders" "$pipes/news" ||
        give_up 255 system "cannot make a temporary folder on the head node"
    client -oLogLevel=INFO -- "$address" 'exec /bin/sh' <"$pipes/orders" >"$pipes/news" 2>&1 &
    keeper=$!
    exec 6>"$pipes/orders" 7<"$pipes/news"
    rm -r "$pipes"
}

# Sets answer and detail. A login may print anything, so the last other lines are kept apart.
hear() {
    before='' last=''
    while read -r line <&7; do
        case $line in
        *'@cobaltlike '*)
            line=${line#*@cobaltlike }
            answer=${line%% *} detail=${line#* }
            [ "$answer" != failed ] || give_up 126 system "on $node: $detail"
            return
            ;;
        'Warning: Permanently added'* | '' | ?) ;;
        *) before=$last last=$line ;;
        esac
    done
    explain_silence
}

explain_silence() {
    wait "$keeper"
    status=$?
    words=${last:+$before $last}
    words=${words:-ssh ended with status $status}
    [ -z "$answer" ] || give_up 255 node "lost $node: $words"
    case $status:$words in
    255:*'connect to host'* | 255:*'resolve hostname'* | 255:*'Connection '[crt]* | \
        255:*'banner exchange'* | 255:*'not responding'* | 255:*'Broken pipe'* | \
        255:*'ssh ended'*)
        give_up 255 node "cannot reach $node: $words"
        ;;
    esac
    # The node refused this user, or ssh our settings. Another node would do no better.
    give_up 255 system "cannot log in to $node: $words"
}

ship_program() {
    [ -e "$program" ] ||
        give_up 127 system "cannot run $program: neither $node nor the head node has it"
    [ -f "$program" ] && [ -r "$program" ] && [ -x "$program" ] ||
        give_up 126 system "cannot run $program: Permission denied"
    {
        echo "receive shipped <<'.'"
        base64 <"$program"
        printf '.\nadopt\n'
    } >&6 2>/dev/null
}

pass_signals_on() {
    while read -r number; do
        echo "signal $number"
    done
}

# The job can forge what its node says, and bash runs any command that it finds in a number.
end_like_the_script() {
    case $detail in
    '' | *[!0-9]*) answer=unfinished ;;
    esac
    case $answer in
    exited) exit "$detail" ;;
    killed)
        trap - PIPE
        ulimit -c 0
        kill "-$detail" $$
        exit $((128 + detail))
        ;;
    esac
    give_up 255 node "lost $node: the script's connection broke (ssh's status was $carried)"
}

main() {
    trap '' PIPE
    umask 077
    answer=''
    call_keeper
    printf '%s\n' "$opening" >&6 2>/dev/null
    hear
    if [ "$answer" = lacks ]; then
        ship_program
        hear
    fi
    pass_signals_on <&5 >&6 2>/dev/null &
    client -oLogLevel=ERROR -- "$address" "exec /bin/sh $detail" <&4
    carried=$?
    echo finish >&6 2>/dev/null
    hear
    [ "$carried" = 0 ] || answer=unfinished # Some of the output may be missing.
    end_like_the_script
}

main
