#!/bin/sh
# The first process of the tiny image. The agent has written its keys and its host name.
export PATH=/bin
mkdir -p /dev/pts
mount -t devpts none /dev/pts
mount -t tmpfs none /tmp
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ip link set lo up
ip link set eth0 up
udhcpc -q -i eth0 -s /bin/dhcp-lease
hostname -F /etc/hostname
echo "lab: running $(cat /etc/image)"
while :; do
    dropbear -F -E
    sleep 1
done
