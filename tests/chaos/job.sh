#!/bin/bash
# Usage: job.sh FOLDER KEY BEATS STATUS. Leaves a mark at its start, every 0.1 s, and at its end.
# It also tells what it was given and what is on its nodes' disks, and then marks those.
LC_ALL=C
key=$2${COBALT_ARRAY_INDEX:+.$COBALT_ARRAY_INDEX}
run=$$-$EPOCHREALTIME
mark() { echo "$key $run $EPOCHREALTIME $*"; }

mapfile -t nodes <"$COBALT_NODEFILE"
exec >>"$1/marks" 2>/dev/null 3<>"$1/silence"
mark start "${nodes[@]}"
trap 'mark term; trap - TERM; kill $$' TERM

[[ $COBALTLIKE_SSH_CONFIG ]] && read -r _ _ host_key <"${COBALTLIKE_SSH_CONFIG%/*}/known_hosts"
mark given "uid=$UID" "host=$HOSTNAME" "tag=$TAG" "host_key=${host_key: -16}" \
    "walltime=$((COBALT_ENDTIME - COBALT_STARTTIME))" \
    "server=${COBALT_ROLE_SERVER// /,}" "client=${COBALT_ROLE_CLIENT// /,}"

for node in "${nodes[@]}"; do
    disk=$1/disks/$node.img
    [[ -e $disk ]] || continue # A leased host has none.
    data=$(dd if="$disk" bs=16k skip=64 count=1) || continue
    found=()
    for what in image keys mark; do
        [[ $data =~ \<($what=[^>]*)\> ]] && found+=("${BASH_REMATCH[1]}")
    done
    mark disk "$node" "${found[@]}"
    dd of="$disk" bs=512 seek=2079 conv=notrunc,sync <<<"<mark=$USER,$key>"
done

for ((beat = 0; beat < $3; beat++)); do
    read -r -t 0.1 -u 3
    mark beat
done
mark end "$4"
exit "$4"
