# What `build` and `boot` share.

CACHE=${ZFS_GUEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/zfs-guest}
LIBS=usr/lib/x86_64-linux-gnu

# copy_libraries ROOT PROGRAM...: gives ROOT the shared libraries that they need.
copy_libraries() {
    local root=$1 path=$CACHE/user/$LIBS:$CACHE/user/${LIBS#usr/}
    shift
    mkdir -p "$root/$LIBS"
    # ldd fails for a static program.
    { LD_LIBRARY_PATH=$path ldd "$@" 2>/dev/null || true; } |
        sed -n 's|.* => \(/.*\) (0x.*|\1|p' | sort -u |
        xargs -r -d '\n' cp -L -t "$root/$LIBS"
}

# archive ROOT: prints ROOT as an initramfs.
archive() {
    (cd "$1" && find . | "$CACHE/user/bin/busybox" cpio -o -H newc 2>/dev/null)
}
