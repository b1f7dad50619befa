#!/bin/sh
# Makes sure that a program or a library is there, installing it with the system's package manager if it is not.
set -eu

wanted=$1
find_wanted() {
    case $wanted in
        postgresql) programs=$(pg_config --bindir 2>/dev/null) && command -v "$programs/postgres" ;;
        libpq | cpp-httplib) pkg-config --variable=includedir "$wanted" 2>/dev/null ;;
        python3-venv) "${PYTHON:-python3}" -c 'import ensurepip; print(*ensurepip.__path__)' 2>/dev/null ;;
        mod_wsgi) ls /usr/lib/apache2/modules/mod_wsgi.so 2>/dev/null ;;
        *) command -v "$wanted" ;;
    esac
}
if path=$(find_wanted); then
    echo "Using $wanted from $path"
    exit
fi

packages_in() {
    case $1:$wanted in
        apt-get:postgresql) echo postgresql libpq-dev ;;
        apt-get:libpq) echo libpq-dev ;;
        apt-get:cpp-httplib) echo libcpp-httplib-dev ;;
        apt-get:mod_wsgi) echo apache2-bin libapache2-mod-wsgi-py3 ;;
        apt-get:uwsgi_python3) echo uwsgi-plugin-python3 ;;
        apt-get:qemu-aarch64) echo qemu-user ;;
        apt-get:aarch64-linux-gnu-gcc) echo gcc-aarch64-linux-gnu libc6-dev-arm64-cross ;;
        apt-get:*) echo "$wanted" ;;
        dnf:postgresql) echo postgresql-server libpq-devel ;;
        dnf:libpq | dnf:cpp-httplib) echo "$wanted-devel" ;;
        dnf:g++) echo gcc-c++ ;;
        apk:postgresql) echo postgresql libpq-dev ;;
        apk:libpq) echo libpq-dev ;;
        apk:pkg-config) echo pkgconf ;;
        *:python3-venv) echo python3 ;;
        *:redis-server) echo redis ;;
        *:faketime) echo libfaketime ;;
        *) echo "$wanted" ;;
    esac
}
sudo=$([ "$(id -u)" = 0 ] || echo sudo)

for manager in apt-get dnf apk brew; do
    command -v $manager >/dev/null || continue
    echo "$wanted is missing: installing it with $manager"
    packages=$(packages_in $manager)
    # shellcheck disable=SC2086 # There may be several packages.
    case $manager in
        apt-get)
            $sudo apt-get update -q
            $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends $packages
            ;;
        dnf) $sudo dnf install -y $packages ;;
        apk) $sudo apk add $packages ;;
        brew) brew install $packages ;;
    esac
    find_wanted >/dev/null && exit
    echo "$manager installed '$packages', but $wanted is still not found. Put its programs on the PATH." >&2
    exit 1
done

echo "The tests need $wanted. Install '$(packages_in other)', and run them again." >&2
exit 1
