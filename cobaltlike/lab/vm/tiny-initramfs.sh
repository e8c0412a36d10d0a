#!/bin/sh
# The first process of the tiny image's initrd. The kernel hands it root= on its command line.
export PATH=/bin
mount -t devtmpfs none /dev
mount -t proc none /proc
mount -t sysfs none /sys
for module in /modules/*; do
    insmod "$module"
done
root=$(sed 's/.*root=\([^ ]*\).*/\1/' /proc/cmdline)
rootflags=$(sed -n 's/.*rootflags=\([^ ]*\).*/\1/p' /proc/cmdline)
init=$(sed -n 's/.* init=\([^ ]*\).*/\1/p' /proc/cmdline)
mkdir /disk
for _ in $(seq 10); do # An NVMe disk shows late.
    device=$(findfs "$root") && break
    sleep 1
done
mount -o "${rootflags:-rw}" "$device" /disk
for folder in dev proc sys; do
    mount --move "/$folder" "/disk/$folder"
done
exec switch_root /disk "${init:-/sbin/init}"
