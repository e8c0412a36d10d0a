#!/bin/sh
# udhcpc only gets the lease, and leaves it to this script to use it.
[ "$1" = bound ] || exit 0
ip -4 address flush dev "$interface"
ip address add "$ip/${mask:-24}" dev "$interface"
[ -z "$router" ] || ip route add default via "${router%% *}" dev "$interface"
{
    [ -z "$domain" ] || echo "search $domain"
    for server in $dns; do echo "nameserver $server"; done
} >/etc/resolv.conf
