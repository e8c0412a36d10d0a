# The node's half of `images save`, for any POSIX shell with GNU tar, or with busybox's tar and
# xargs. It runs as root and changes nothing. node_archive.py adds the function `choose`.

export LC_ALL=C
unset TAR_OPTIONS POSIXLY_CORRECT

# A login may print anything. What comes after this is ours.
begin() {
    echo '@cobaltlike begins'
}

tell() {
    printf '@cobaltlike %s\n' "$*" >&2
}

# Prints a line for each mount and for each swap area. Paths keep the kernel's octal escapes.
survey() {
    : /boot/* # It may be mounted only when it is used.
    begin
    while read -r _ _ number inside target rest; do
        rest=${rest#* - }
        kind=${rest%% *} rest=${rest#* }
        source=${rest%% *} device=/sys/dev/block/$number
        case $source in /dev/*) # The numbers of btrfs are not those of its device.
            [ -e "$device" ] || { real=$(readlink -f "$source") device=/sys/class/block/${real##*/}; }
            ;;
        esac
        printf 'mount %s %s %s %s %s' "$number" "$inside" "$target" "$kind" "$source"
        [ ! -e "$device" ] || disks_under "$device"
        echo
    done </proc/self/mountinfo || exit
    [ ! -e /proc/swaps ] || while read -r path kind _; do
        [ "$kind" != file ] || printf 'swap %s\n' "$path"
    done </proc/swaps
}

disks_under() ( # FOLDER_IN_SYSFS
    cd -P "$1" || exit
    [ ! -e partition ] || cd ..
    set -- slaves/*
    [ -e "$1" ] || { printf ' %s' "${PWD##*/}" && exit; }
    for slave; do
        disks_under "$slave"
    done
)

# Prints tar files, one after another. Busybox's tar may be unable to leave anything out, so the
# folders on the way to what is left out are packed alone, and all else in them with its contents.
archive() {
    cd / || exit
    case $(tar --version 2>/dev/null) in
    *'GNU tar'*) pack=pack_with_gnu ;;
    *) pack=pack_with_busybox && tell busybox ;;
    esac
    begin
    { list folders . && tell listed; } | $pack --no-recursion
    tell status $?
    { list trees . && tell listed; } | $pack
    tell status $?
}

list() { # folders|trees FOLDER
    for path in "$2"/* "$2"/.[!.]* "$2"/..?*; do
        choose "$path"
        if [ $choice = nothing ]; then
            :
        elif [ $choice != all ] && [ ! -h "$path" ] && [ -d "$path" ]; then
            [ "$1" != folders ] || printf '%s\0' "$path"
            [ $choice != some ] || list "$1" "$path"
        elif [ "$1" = trees ] && { [ -h "$path" ] || { [ $choice != empty ] && [ -e "$path" ]; }; }; then
            printf '%s\0' "$path"
        fi
    done
    return 0
}

# Status 1 means only that files changed meanwhile.
pack_with_gnu() {
    tar -cf - --format=posix --numeric-owner --acls --xattrs --xattrs-include='*' \
        --warning=none "$@" --null -T -
    status=$?
    [ $status = 1 ] || return $status
}

pack_with_busybox() {
    xargs -0 -r tar -cf - "$@"
}
