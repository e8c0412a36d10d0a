# Makes and removes the copy from which a job runs its script. These functions run as the job's
# user on whichever host runs the script, in any POSIX shell; busybox is enough.
#
# A script finds the files beside it through its own path, so the copy goes in the first of these
# places that takes it:
#
#   beside it     FOLDER/.cobaltlike-TAG-NAME
#   in a mirror   a read-only folder of links to all that FOLDER holds. It stands in the nearest
#                 writable folder above, or else in a scratch folder, and the folders on the way
#                 are mirrored too, so that ".." leads to the same files.
#
# Where FOLDER does not exist, the copy is alone in a scratch folder. TAG is random, and is all that
# removal needs to know, so another host that shares the folder can do it too.

# Prints the path to run. A script that is a link gets a link to a copy beside its target.
place_copy() ( # SOURCE PATH TAG SCRATCH...
    source=$1 path=$2 tag=$3
    shift 3
    umask 077
    if [ -h "$path" ] && real=$(readlink -f "$path"); then
        place write_copy "$real" "${tag}0" "$@" || exit
        source=$copy
        place link_copy "$path" "$tag" "$@" || exit
    else
        place write_copy "$path" "$tag" "$@" || exit
    fi
    printf %s "$copy"
) 2>/dev/null

remove_copy() ( # PATH TAG SCRATCH...
    path=$1 tag=$2
    shift 2
    name_copy "$path" "$tag"
    # Our own link still knows the target if the script's link has been changed since.
    for link in "${path%/*}/$hidden-$name" "$path"; do
        [ ! -h "$link" ] || remove_placed "$(readlink -f "$link")" "${tag}0" "$@"
    done
    remove_placed "$path" "$tag" "$@"
) 2>/dev/null

# Sets hidden and name. A script that submits itself again must not get an ever longer name.
name_copy() { # PATH TAG
    hidden=.cobaltlike-$2 name=${1##*/}
    name=${name#.cobaltlike-*-}
}

write_copy() {
    (set -C && exec cat "$source" >"$copy") && chmod 700 "$copy" && [ -x "$copy" ]
}

link_copy() {
    ln -sT "$source" "$copy"
}

# Sets copy, and has the function MAKE create it.
place() { # MAKE PATH TAG SCRATCH...
    make=$1 folder=${2%/*}
    name_copy "$2" "$3"
    shift 3
    if ! cd -P "$folder/"; then
        for scratch; do
            place_within "$scratch" "/$name" && return
        done
        return 1
    fi
    copy=$folder/$hidden-$name
    "$make" && return
    rm -f "$copy"
    top=${PWD%/} below=/$name
    while [ -n "$top" ]; do
        place_within "${top%/*}" "$below" && mirror "$top" "$below" && return
        below=/${top##*/}$below top=${top%/*}
    done
    for scratch; do
        place_within "$scratch" "$below" && mirror "" "$below" && return
    done
    return 1
}

place_within() { # PARENT BELOW
    root=$1/$hidden copy=$1/$hidden$2
    [ -w "$1/" ] && mkdir "$root" || return
    mkdir -p "${copy%/*}" && "$make" && return
    rm -rf "$root"
    return 1
}

# It is read-only, so that a file written there is refused rather than removed with it.
mirror() { # ORIGINAL BELOW
    level=$2
    while [ -n "$level" ]; do
        level=${level%/*}
        find "$1$level/" -mindepth 1 -maxdepth 1 -exec sh -c 'ln -s "$@" "$0"' "$root$level" {} +
        chmod 500 "$root$level"
    done
    return 0
}

remove_placed() { # PATH TAG SCRATCH...
    top=${1%/*}
    name_copy "$1" "$2"
    shift 2
    copy=$top/$hidden-$name
    if [ -h "$copy" ] || [ -e "$copy" ]; then
        rm -f "$copy"
        return
    fi
    cd -P "$top/" && top=${PWD%/}
    while [ -n "$top" ]; do
        top=${top%/*}
        set -- "$top" "$@"
    done
    for parent; do
        root=$parent/$hidden
        if [ -w "$parent/" ] && [ ! -h "$root" ] && [ -O "$root" ]; then
            find "$root" -type d -exec chmod 700 {} +
            rm -rf "$root"
        fi
    done
}
