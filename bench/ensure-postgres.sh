#!/bin/sh
# Installs PostgreSQL with the system's package manager, unless the lab can already find one.
# The argument is the bench's or the workshop's program.
set -eu

# The rig does the looking, so that this script and the lab cannot disagree. 3 means "none found".
status=0
"$1" find-postgres >/dev/null || status=$?
[ "$status" -eq 3 ] || exit "$status"

as_root() {
    echo "+ $*" >&2
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}
has() { command -v "$1" >/dev/null; }
give_up() {
    echo "Could not install PostgreSQL. Install its server package, or set PGWEIR_PG_BIN to the folder with initdb." >&2
    exit 1
}

echo "The lab needs PostgreSQL's server programs, so make is installing them now." >&2
if has apt-get; then
    as_root apt-get update && as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y postgresql
elif has dnf; then
    as_root dnf install -y postgresql-server
elif has pacman; then
    as_root pacman -S --needed --noconfirm postgresql
elif has zypper; then
    as_root zypper --non-interactive install postgresql-server
elif has apk; then
    as_root apk add postgresql
elif has brew; then
    brew install postgresql@18
else
    false
fi || give_up
