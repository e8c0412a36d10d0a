# Sourced by the other scripts: puts a virtual environment with the project first on PATH.

root=$(cd "$(dirname "$0")/.." && pwd)
venv=${COBALTLIKE_VENV:-$root/.venv}

find_python() {
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
    done
    echo "cobaltlike needs Python 3.11 or later; name one with PYTHON=/path/to/python" >&2
    exit 1
}

make_venv() {
    find_python
    "$python" -m venv --clear "$venv" >/dev/null 2>&1 && return
    # Debian's Python has no ensurepip until root adds it, but a pip outside can fill the folder.
    "$python" -m venv --clear --without-pip "$venv" &&
        "$python" -m pip --python "$venv/bin/python" install --quiet pip && return
    echo "$python has neither ensurepip nor pip (on Debian: apt install python3-venv)" >&2
    exit 1
}

# prepare [EXTRA]: installs only when setup.cfg has changed since the last time.
prepare() {
    "$venv/bin/pip" --version >/dev/null 2>&1 || make_venv
    stamp=$venv/installed-${1:-base}
    if ! cmp -s "$root/setup.cfg" "$stamp"; then
        echo "Installing into $venv ..." >&2
        "$venv/bin/pip" install --quiet --disable-pip-version-check --editable "$root${1:+[$1]}"
        cp "$root/setup.cfg" "$stamp"
    fi
    PATH=$venv/bin:$PATH
}

# install_packages NAME...: those of Debian's that are missing.
install_packages() (
    missing=
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing="$missing $package"
    done
    [ -n "$missing" ] || exit 0
    if [ "$(id -u)" != 0 ]; then
        echo "$0 needs root, to install:$missing" >&2
        exit 1
    fi
    # We start our own servers, on loopback. Keep the packages from starting theirs.
    policy=/usr/sbin/policy-rc.d
    if [ ! -e $policy ]; then
        printf '#!/bin/sh\nexit 101\n' >$policy && chmod +x $policy
        trap 'rm $policy' EXIT
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
)
