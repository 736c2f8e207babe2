#!/bin/sh
# The console's tests drive the Chromium on PATH. Installs Debian's if there is none.
set -eu

if command -v chromium >/dev/null || command -v chromium-browser >/dev/null; then
    exit 0
fi

fail() {
    echo "The console's tests need Chromium, and $1. Install it, and put it on PATH as chromium." >&2
    exit 1
}

command -v apt-get >/dev/null || fail "there is no apt-get to install it with"
as_root=
if [ "$(id -u)" -ne 0 ]; then
    command -v sudo >/dev/null || fail "installing it needs root, but there is no sudo"
    as_root=sudo
fi

echo "Installing Chromium with apt-get, for the console's tests" >&2
$as_root apt-get update -qq || fail "apt-get update failed"
$as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends chromium fonts-liberation ||
    fail "apt-get could not install it"
