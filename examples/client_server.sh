#!/bin/sh
#COBALT -t 30 --jobname client-server
#COBALT --role server:1 --image server --network lan
#COBALT --role client:1 --image client --network lan
#
# Measures the delay and the throughput between two nodes with different images, on a network that
# only this job has. Both images need BusyBox:
#
#     cobaltlike images build debian server --packages busybox
#     cobaltlike images build debian client --packages busybox,curl
#     qsub client_server.sh [MEBIBYTES]
set -eu
size=${1:-100}

# The script runs on the first role's node. /etc/hosts has NODE-lan for each node on the network.
server=$COBALT_ROLE_SERVER-lan
client=$COBALT_ROLE_CLIENT-lan
address=$(awk -v name="$server" '$2 == name { print $1 }' /etc/hosts)
echo "server: $COBALT_ROLE_SERVER at $address"
echo "client: $COBALT_ROLE_CLIENT"

files=$(mktemp -d)
busybox truncate -s "${size}M" "$files/data"
busybox httpd -f -p "$address:8080" -h "$files" &
trap 'kill $!; rm -r "$files"' EXIT

# The job's key logs in to all of its nodes, also as root, which ping needs.
ssh -o BatchMode=yes "root@$client" sh -es "$server" <<'END'
busybox ping -q -c 5 "$1" | grep round-trip
began=$(cut -d ' ' -f 1 /proc/uptime)
bytes=$(busybox wget -q -O - "http://$1:8080/data" | wc -c)
[ "$bytes" -gt 0 ]
awk -v began="$began" -v bytes="$bytes" '{
    seconds = $1 > began ? $1 - began : 0.01
    printf "throughput: %.0f bytes in %.2f s, %.1f Mbit/s\n", bytes, seconds, 8 * bytes / seconds / 1e6
}' /proc/uptime
END
