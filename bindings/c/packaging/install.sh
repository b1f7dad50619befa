#!/bin/sh
# Lays out the C library and the command under a prefix, which may be moved afterwards.
# Usage: install.sh FOLDER_WITH_CARGOS_OUTPUT PREFIX
set -eu

built=$1
prefix=$2
here=$(dirname "$0")
root=$here/../../..
version=$(sed -n 's/^version = "\(.*\)".*/\1/p' "$root/Cargo.toml")
major=${version%%.*}

mkdir -p "$prefix/bin" "$prefix/include/herdgate" "$prefix/lib/pkgconfig" "$prefix/lib/cmake/herdgate" \
    "$prefix/share/doc/herdgate"
install -m 644 "$here"/../include/*.h* "$prefix/include"
install -m 644 "$here"/../include/herdgate/*.hpp "$prefix/include/herdgate"
install -m 644 "$root/LICENSE-APACHE" "$root/LICENSE-MIT" "$prefix/share/doc/herdgate"

command=herdgate
# `soname` is the name that build.rs gives. `system` is what a static link needs besides.
case $(uname -s) in
    MINGW* | MSYS*)
        # The import library names the DLL as cargo does.
        shared=bin/herdgate_c.dll soname='' static=lib/herdgate_static.lib
        system='advapi32.lib bcrypt.lib crypt32.lib dbghelp.lib kernel32.lib ntdll.lib userenv.lib ws2_32.lib'
        command=herdgate.exe
        install -m 755 "$built/herdgate_c.dll" "$prefix/$shared"
        install -m 644 "$built/herdgate_c.dll.lib" "$prefix/lib/herdgate.lib"
        install -m 644 "$built/herdgate_c.lib" "$prefix/$static"
        ;;
    Darwin)
        shared=lib/libherdgate.$major.dylib soname=@rpath/libherdgate.$major.dylib static=lib/libherdgate.a
        system='-Wl,-framework,Security -Wl,-framework,CoreFoundation -liconv'
        install -m 755 "$built/libherdgate_c.dylib" "$prefix/$shared"
        install -m 644 "$built/libherdgate_c.a" "$prefix/$static"
        ln -sf "libherdgate.$major.dylib" "$prefix/lib/libherdgate.dylib"
        ;;
    *)
        shared=lib/libherdgate.so.$version soname=libherdgate.so.$major static=lib/libherdgate.a
        system='-lpthread -ldl -lm -lrt -lutil'
        install -m 755 "$built/libherdgate_c.so" "$prefix/$shared"
        install -m 644 "$built/libherdgate_c.a" "$prefix/$static"
        ln -sf "libherdgate.so.$version" "$prefix/lib/$soname"
        ln -sf "$soname" "$prefix/lib/libherdgate.so"
        ;;
esac
install -m 755 "$built/$command" "$prefix/bin"

for file in pkgconfig/herdgate.pc pkgconfig/herdgate-static.pc \
    cmake/herdgate/herdgateConfig.cmake cmake/herdgate/herdgateConfigVersion.cmake; do
    sed -e "s|@VERSION@|$version|" -e "s|@MAJOR@|$major|" -e "s|@SHARED@|$shared|" -e "s|@SONAME@|$soname|" \
        -e "s|@STATIC@|$static|" -e "s|@SYSTEM_LIBS@|$system|" "$here/${file##*/}.in" >"$prefix/lib/$file"
    chmod 644 "$prefix/lib/$file"
done
