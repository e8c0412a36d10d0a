# Makes each host's working folder, and copies the inputs. It follows head.sh.
#
# `offer_all` calls `offer` for each input. The inputs for one folder travel in one archive, made
# from links that have the names they are to get. `folder N` sets the calls that unpack it.

link() { # INPUT PATH FOLDER NAME
    [ -d "$tmp/$3" ] || mkdir -p "$tmp/$3/files" "$tmp/$3/end"
    if [ ! -e "$tmp/$3/files/$4" ]; then
        ln -s "$2" "$tmp/$3/files/$4" 2>"$tmp/errors" ||
            problem system "input $1 cannot have its name" "$(last_lines "$tmp/errors")"
    elif [ ! "$2" -ef "$tmp/$3/files/$4" ]; then
        problem system "input $1 would replace another" "$2 would be a second $4"
    fi
}

offer() { # INPUT PATH FOLDER NAME FOLDER_FOR_MATCHES MATCH...
    input=$1 path=$2 into=$5 found=''
    if [ -e "$path" ]; then
        link "$input" "$path" "$3" "${4:-${path##*/}}"
        return
    fi
    shift 5
    for match do
        match=${match%/}
        case $match in */. | */..) continue ;; esac
        [ -e "$match" ] || continue
        found=yes
        link "$input" "$match" "$into" "${match##*/}"
    done
    [ -n "$found" ] || problem system "input $input is missing" "there is no $path"
}

pack() { # FOLDER
    cd "$tmp/$1" && tar --format=gnu --hard-dereference --mode=u+rwX -chf - files end
}

# Sets answer and status. Fails if the host did not get that far.
converse() {
    hear <"$tmp/said.$number"
    ! is_refusal "$answer" && ! is_cut_off "$answer"
}

send_folder() { # FOLDER
    folder "$1"
    {
        request "$calls"
        pack "$1" 2>"$tmp/unread.$number"
        echo $? >"$tmp/packed.$number"
    } | reach >"$tmp/said.$number"
    converse || return
    read -r packed <"$tmp/packed.$number"
    if [ "$status" != 0 ]; then
        problem system "$name could not store the inputs" "${words:-status $status}"
        return 1
    elif [ "$packed" != 0 ] && ! is_only_growing "$packed" "$tmp/unread.$number"; then
        # Every host would say the same.
        mkdir "$tmp/unreadable" 2>/dev/null && problem system "an input cannot be read" \
            "$(last_lines "$tmp/unread.$number" | sed 's,^tar: files/,,')"
        return 1
    fi
}

supply_host() {
    is_made=''
    for each in $folders; do
        [ -d "$tmp/$each" ] || continue
        send_folder "$each" || return
        is_made=yes
    done
    [ -z "$is_made" ] || return 0
    request make_folder | reach >"$tmp/said.$number"
    converse || return
    [ "$status" = 0 ] || problem system "$name has no working folder: $words"
}

supply_host_once_it_lets_us_in() {
    once_it_lets_us_in supply_host
}

main() {
    begin
    offer_all
    report_problems
    on_each_host supply_host_once_it_lets_us_in || exit 1
    report_problems
    exit 0
}
