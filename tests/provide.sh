#!/bin/sh
# Makes sure that a program is on the PATH, installing it with the system's package manager if it is not.
set -eu

program=$1
if path=$(command -v "$program"); then
    echo "Using $program from the PATH: $path"
    exit
fi

# Debian names these packages after their programs; the other systems agree with each other.
case $program in
    redis-server) package=redis ;;
    faketime) package=libfaketime ;;
    *) package=$program ;;
esac
sudo=$([ "$(id -u)" = 0 ] || echo sudo)

for manager in apt-get dnf apk brew; do
    command -v $manager >/dev/null || continue
    echo "$program is not on the PATH: installing it with $manager"
    case $manager in
        apt-get)
            $sudo apt-get update -q
            $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "$program"
            ;;
        dnf) $sudo dnf install -y "$package" ;;
        apk) $sudo apk add "$package" ;;
        brew) brew install "$package" ;;
    esac
    exit
done

echo "The tests need $program. Install the package '$package', and run them again." >&2
exit 1
