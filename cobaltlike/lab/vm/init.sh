#!/bin/sh
# The first process of an image on a guest's disk. The initramfs has set the network up.
export PATH=/bin
chown -R 0:0 /etc /root # The image was made without root.
mkdir -p /dev/pts /etc/dropbear /var/tmp
chmod 1777 /var/tmp
mount -t devpts none /dev/pts
mount -t tmpfs none /tmp
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
echo "lab: running $(cat /etc/image)"
# -R makes a host key, so each build has a new one, as on real nodes. Waiting reaps the orphans.
while :; do
    dropbear -F -E -R -s
    sleep 1
done
