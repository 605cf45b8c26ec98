# Shared by the scripts in this folder, which source it.

root=$(cd "$(dirname "$0")/.." && pwd)

say() { printf '%s\n' "$*" >&2; }

find_python() {
    for python in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11 python; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            return
        fi
    done
    say "Fleet needs Python 3.11 or later, and there is none on PATH."
    exit 1
}

# environment FOLDER PIP-ARGUMENT...: makes a virtual environment, unless it is up to date, and enters it.
environment() {
    folder=$root/$1
    shift
    wanted=$(printf '%s\n' "$root" "${PYTHON:-}" "$@"; cat "$root/pyproject.toml")
    if [ "$(cat "$folder/installed" 2>/dev/null)" != "$wanted" ]; then
        find_python
        say "Making a Python environment in $folder"
        "$python" -m venv --clear "$folder"
        (cd "$root" && "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@")
        printf '%s\n' "$wanted" >"$folder/installed"
    fi
    PATH=$folder/bin:$PATH
    export PATH
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

has() { command -v "$1" >/dev/null 2>&1; }

# install_package DEBIAN-NAME NAME-ELSEWHERE
install_package() {
    say "Installing $1 with this machine's package manager"
    if has apt-get; then
        as_root apt-get update -qq
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1" >&2
    elif has brew; then
        brew install "$2"
    elif has dnf; then
        as_root dnf install -y "$2"
    elif has apk; then
        as_root apk add "$2"
    elif has pacman; then
        as_root pacman -S --noconfirm "$2"
    else
        say "No known package manager here. Please install $2 and run this again."
        exit 1
    fi
}

need_redis() {
    if ! has redis-server && ! has valkey-server; then
        say "There is no redis-server or valkey-server on PATH."
        install_package redis-server redis
    fi
}

# Debian keeps the server's programs off PATH.
need_postgres() {
    if ! has initdb && ! ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1; then
        say "There is no PostgreSQL server here."
        install_package postgresql postgresql
    fi
}

# The browser tests look for the same names. A Mac keeps its browsers off PATH.
need_chromium() {
    for browser in "${CHROMIUM:-chromium}" chromium-browser google-chrome \
        "/Applications/Chromium.app/Contents/MacOS/Chromium" \
        "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"; do
        if has "$browser"; then
            return
        fi
    done
    say "There is no Chromium here. To use one that is not on PATH, set CHROMIUM."
    install_package chromium chromium
}

# It only checks a file, so no engine is needed.
need_compose() {
    if ! has docker-compose && ! docker compose version >/dev/null 2>&1; then
        say "There is no Docker Compose here."
        install_package docker-compose docker-compose
    fi
}

# Debian 12 has it only in the package of the Prometheus server, and installing that would start one. So the program is
# unpacked into the Python environment, which must have been entered.
need_promtool() {
    if has promtool; then
        return
    elif ! has apt-get; then
        install_package prometheus prometheus
        return
    fi
    say "There is no promtool here. Unpacking it into $folder/bin"
    apt-cache show prometheus >/dev/null 2>&1 || as_root apt-get update -qq
    package=prometheus
    if apt-cache show promtool 2>/dev/null | grep -q '^Package'; then
        package=promtool
    fi
    downloads=$(mktemp -d)
    fetch() { (cd "$downloads" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package"); }
    # Old package lists may name a version that is gone.
    fetch || { as_root apt-get update -qq && fetch; }
    dpkg-deb --fsys-tarfile "$downloads"/*.deb | tar -x -C "$downloads" ./usr/bin/promtool
    mv "$downloads/usr/bin/promtool" "$folder/bin/"
    rm -r "$downloads"
}
