# Waits for a host whose sshd works, and turns us away. It follows head.sh.

# When PAM refuses an account, as it does while a node boots, sshd hangs up like a dying node.
is_turned_away() {
    [ "$(cat "$tmp/status.$number")" = 255 ] || return
    ! grep -aqE 'connect to host|resolve hostname|timed out' "$tmp/errors.$number" || return
    (
        over_ssh() { "$@" -v -- "$address" true; }
        "$login"
    ) >"$tmp/asked.$number" 2>&1 </dev/null
    words=$(last_lines "$tmp/errors.$number" | tr '\r\n' '  ')
    grep -aq '^Authenticated to' "$tmp/asked.$number" && return # It has let us in by now.
    words=$(grep -avE '^(debug|OpenSSH|Warning)' "$tmp/asked.$number" | last_lines | tr '\r\n' '  ')
    case $words in *'Connection closed'* | *'Connection reset'*) ;; *) return 1 ;; esac
    grep -aqE 'Authentications that can continue|Not allowed at this time' "$tmp/asked.$number"
}

is_refusal() { # ANSWER
    [ -z "$1" ] && is_turned_away && is_refused=yes
}

# Repeats a command that fails at `is_refusal`. The waits are those of forker/remote/first_login.py.
once_it_lets_us_in() { # COMMAND...
    waited=0 patience=60
    until is_refused='' && "$@"; do
        [ -n "$is_refused" ] || return 1
        case $words in *'System is booting up'*) patience=300 ;; esac
        if [ "$waited" -ge "$patience" ]; then
            problem system "cannot log in to $name: $words"
            return 1
        fi
        sleep 10
        waited=$((waited + 10))
    done
}
