#!/bin/sh
# Prints the folder that holds prometheus and promtool. With none on PATH, it unpacks Debian's
# package into the user's cache, which needs no root and starts no service.
set -eu

if promtool=$(command -v promtool) && [ -x "${promtool%/*}/prometheus" ]; then
    echo "${promtool%/*}"
    exit 0
fi

fail() {
    echo "The monitoring tests need Prometheus, and $1. Put prometheus and promtool on PATH." >&2
    exit 1
}

folder=${XDG_CACHE_HOME:-$HOME/.cache}/headrace/prometheus
if [ ! -d "$folder" ]; then
    command -v apt-get >/dev/null || fail "there is no apt-get to fetch it with"
    mkdir -p "${folder%/*}"
    exec 9>"$folder.lock"
    flock 9
fi
if [ ! -d "$folder" ]; then
    work=$(mktemp -d "$folder.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    if ! apt-get download -qq prometheus >/dev/null 2>&1; then
        # The system's package lists are missing or old, and only root may refresh them.
        mkdir -p lists/partial
        set -- -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work"
        { apt-get "$@" update && apt-get "$@" download prometheus; } >&2 || fail "apt-get failed"
    fi
    dpkg-deb -x prometheus_*.deb unpacked
    mv unpacked/usr/bin "$folder"
fi
echo "$folder"
