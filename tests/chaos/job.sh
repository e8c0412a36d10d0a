#!/bin/bash
# Usage: job.sh FOLDER KEY BEATS STATUS. Leaves a mark at its start, every 0.1 s, and at its end.
mapfile -t nodes <"$COBALT_NODEFILE"
exec >>"$1/marks" 3<>"$1/silence"
run="$2 $$-$EPOCHREALTIME"
echo "$run $EPOCHREALTIME start ${nodes[*]}"
for ((beat = 0; beat < $3; beat++)); do
    read -r -t 0.1 -u 3
    echo "$run $EPOCHREALTIME beat"
done
echo "$run $EPOCHREALTIME end $4"
exit "$4"
