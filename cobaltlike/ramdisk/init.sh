#!/bin/sh
# The ramdisk's first process. It loads drivers, gets an address, and keeps the agent running.
export PATH=/bin

load_drivers() {
    find /sys/devices -name modalias | xargs cat 2>/dev/null | sort -u | xargs /bin/modprobe -qab
}

# A bus shows its devices only once its own driver is there, and some take their time.
find_devices() {
    seen=
    while load_drivers; now=$(ls /sys/block /sys/class/net /sys/bus/*/devices); [ "$now" != "$seen" ]; do
        seen=$now
        sleep 1
    done
}

# Another network may have a DHCP server too, so unless this is surely the right interface,
# the head has to answer.
try_interface() {
    ip link set "$1" up
    [ "$(cat "/sys/class/net/$1/carrier")" = 1 ] || return 1
    udhcpc -n -t 4 -T 2 -i "$1" -s /use-lease -p /run/udhcpc.pid || return 1
    if [ "$2" = sure ] || nc -w 3 "${head%:*}" "${head##*:}" -e true; then
        cat "/sys/class/net/$1/address" >/run/boot-mac
        return 0
    fi
    kill "$(cat /run/udhcpc.pid)"
    ip address flush dev "$1"
    return 1
}

connect() {
    all=$(ls /sys/class/net | grep -vx lo)
    choice=unsure
    [ -z "$booted" ] && [ "$(echo "$all" | wc -l)" = 1 ] && choice=sure
    for name in $all; do
        [ "$(cat "/sys/class/net/$name/address")" = "$booted" ] && all=$name choice=sure
    done
    for control in $all; do
        try_interface "$control" "$choice" && return 0
    done
    return 1
}

mount -t devtmpfs none /dev
mount -t proc none /proc
mount -t sysfs none /sys
echo 0 >/proc/sys/kernel/sysrq
mkdir -p /etc/modprobe.d
echo 'options scsi_mod scan=sync' >/etc/modprobe.d/scan.conf

head= booted= shell=
set -f
for word in $(cat /proc/cmdline); do
    case $word in
    cobaltlike.agent=*) head=${word#*=} ;;
    cobaltlike.shell) shell=yes ;;
    BOOTIF=*) booted=$(echo "${word#*=}" | tr 'A-F-' 'a-f:' | tail -c 18) ;;
    esac
done
set +f
if [ -n "$shell" ]; then
    while :; do setsid cttyhack sh </dev/console; sleep 1; done &
fi

find_devices
ip link set lo up
until connect; do
    echo "cobaltlike: waiting for a link, an address and the head"
    sleep 1
    load_drivers
done
# The others may be in a job's private network.
for name in $(ls /sys/class/net | grep -vxF -e lo -e "$control"); do
    ip link set "$name" down
done

# Without the processor's help, AES is several times slower than ChaCha20, and would slow each write.
if ! grep -qw aes /proc/cpuinfo; then
    export OPENSSL_CONF=/run/openssl.cnf
    printf '%s\n' 'openssl_conf = top' '[top]' 'ssl_conf = ssl' '[ssl]' 'system_default = tls' '[tls]' \
        'Ciphersuites = TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_GCM_SHA256' >"$OPENSSL_CONF"
fi

cd /agent
while :; do
    setsid /bin/python3 -S -m cobaltlike.agent </dev/null &
    agent=$!
    wait "$agent"
    # What it had started, such as tar, must be gone before the next one touches the disk.
    while kill -9 "-$agent" 2>/dev/null; do sleep 1; done
    echo "cobaltlike: the agent has ended, and is started again"
    sleep 1
done
