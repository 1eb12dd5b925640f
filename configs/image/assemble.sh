#!/bin/sh
# Lays out the files of the container image: assemble.sh PROGRAM FOLDER
set -eu
program=$1
image=$2

# Each program gets the very libraries that it was linked with, so no glibc can be too old for it.
add_program() {
    install -D --strip "$1" "$image$2"
    for library in $(ldd "$1" | grep -o '/[^ ]*'); do
        install -D "$library" "$image$library"
    done
}

add_program "$program" /usr/local/bin/warmlane

# KServe's template runs /app/epp, and has /bin/sleep as its preStop hook.
mkdir "$image/app"
ln -s ../usr/local/bin/warmlane "$image/app/epp"
add_program /bin/sleep /bin/sleep
