#!/bin/sh
# Becomes a systemd that cannot touch the host. Must be pid 1 of fresh namespaces.
# usage: container.sh EMPTY_FOLDER PYTHON_PREFIX SITE_PACKAGES SYSTEMD
set -eu
[ $$ = 1 ]
umask 022

# The host's files are the lower, read-only layer. Every write lands in memory.
mount -t tmpfs tmpfs "$1"
cd "$1"
mkdir upper work root
mount -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=work root
cd root
for folder in dev home opt root run srv usr/lib/systemd/system etc/systemd/system; do
    mount -t tmpfs -o mode=755 tmpfs $folder
done
for folder in tmp var/tmp; do
    mount -t tmpfs tmpfs $folder
done

# The originals may lie in a home folder, which the daemons' user cannot enter.
mkdir opt/python opt/dependencies
mount --bind -o ro "$2" opt/python
mount --bind -o ro "$3" opt/dependencies

for device in null:1:3 zero:1:5 full:1:7 random:1:8 urandom:1:9 tty:5:0; do
    (IFS=: && set -- $device && mknod -m 666 "dev/$1" c "$2" "$3")
done
mkdir dev/pts
mkdir -m 1777 dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx

mount -t proc proc proc
for path in proc/sys proc/sysrq-trigger; do
    [ ! -e $path ] || mount --bind -o ro $path $path
done
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup

pivot_root . mnt
umount --lazy /mnt
cd /
mount --make-rshared /
ldconfig /opt/python/lib

# Bare stand-ins for the targets that every unit depends on, and a journal.
units=/etc/systemd/system
for target in sysinit basic shutdown multi-user; do
    printf '[Unit]\nDefaultDependencies=no\n' >$units/$target.target
done
printf 'Wants=systemd-journald.service\n' >>$units/multi-user.target
cat >$units/systemd-journald.service <<UNIT
[Unit]
DefaultDependencies=no
[Service]
Type=notify
ExecStart=$4-journald
StandardOutput=null
UNIT
printf '[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=\n' >/etc/systemd/journald.conf
echo 0123456789abcdef0123456789abcdef >/etc/machine-id

exec setpriv --bounding-set -sys_module,-sys_time,-sys_boot,-sys_rawio,-syslog,-audit_control \
    env -i container=test SYSTEMD_UNIT_PATH=$units SYSTEMD_GENERATOR_PATH= \
    SYSTEMD_ENVIRONMENT_GENERATOR_PATH= "$4" --system --unit=multi-user.target
