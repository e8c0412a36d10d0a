"""mpiexec on the first host, for MPICH and Open MPI.

It is given an agent in place of ssh, which hands each login back to us. So the hosts need no keys
for one another, and each one's processes end with the caller.
"""

import base64
import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from cobaltlike.client._remote.fanout import TICK_S, Fanout, HostCall, Sink
from cobaltlike.client._remote.hosts import Host
from cobaltlike.faults import Fault
from cobaltlike.parsing.text import quoted

MAX_HOSTS = 256  # Each has a connection of its own, with three descriptors.
_GRACE_S = 5  # For the rest to end by itself, once a rank has failed or mpiexec has ended.

_PREPARE = """\
own=${{COBALTLIKE_FOLDER%/*}}/mpi-{key}
mkdir -p "$own" && {{ mkfifo "$own/calls" 2>/dev/null || [ -p "$own/calls" ]; }} || exit 126
"""
# A long line would not get through the FIFO in one piece.
_AGENT = """\
#!/bin/sh
own=${0%/*} address=$1
shift
printf '%s %s\\n' "$address" "$(printf %s "$*" | base64 | tr -d '\\n')" >"$own/call.$$"
echo $$ >"$own/calls"
"""
_LISTEN = 'while read -r pid; do cat "$own/call.$pid"; done <>"$own/calls"'
# Open MPI 5 has renamed its launcher from rsh to ssh. It would also allow only the hosts in
# COBALT_NODEFILE or in an outer batch system's list, which has names where we give addresses.
_START = """\
printf %s {agent} >"$own/agent" && chmod 700 "$own/agent" || exit 126
if ! command -v {mpiexec} >/dev/null; then
    echo "$COBALTLIKE_HOST has no" {mpiexec} "on its PATH" >&2
    exit 127
fi
version=$({mpiexec} --version 2>&1)
case $version in
*HYDRA*)
    printf '%s:%s\\n' {slots} >"$own/machines"
    exec {mpiexec} -rmk user -f "$own/machines" -launcher rsh -launcher-exec "$own/agent" \\
        -localhost {first} -genvnone -wdir / -n {count} /bin/sh -c {rank}
    ;;
*OpenRTE* | *'Open MPI'*)
    plm=ssh any_host='--prtemca ras ^pbs,slurm,lsf,gridengine'
    case $version in *') '[1-4].*) plm=rsh any_host='' ;; esac
    printf '%s slots=%s\\n' {slots} >"$own/machines"
    exec {mpiexec} --hostfile "$own/machines" $any_host --mca plm $plm \\
        --mca plm_${{plm}}_agent "/bin/sh $own/agent" --mca plm_${{plm}}_no_tree_spawn 1 \\
        --leave-session-attached --allow-run-as-root {sharing} \\
        --wdir / -n {count} /bin/sh -c {rank}
    ;;
esac
echo {mpiexec} "on $COBALTLIKE_HOST is neither MPICH's nor Open MPI's" >&2
exit 127
"""
# When a rank aborts, MPICH drops the output that is on its way, which is what says why. So a rank
# writes to its host's own connection, if that has reached it.
_LEND_STREAMS = "exec 8>&1 9>&2; export COBALTLIKE_LENDER=$$\n"
# A rank that fails says so itself: MPICH merges its status with those of the ranks that it kills,
# or never notices it, and waits for ever.
_RANK = """\
lent='' told=2
[ /proc/self/fd/9 -ef "/proc/$COBALTLIKE_LENDER/fd/2" ] && lent='exec >&8 2>&9;' told=9
cd "$COBALTLIKE_FOLDER" && /bin/sh -c "$lent"{command} && exit
status=$?
printf '%s%03d' {mark} $status >&$told
exit $status
"""
#: Open MPI takes each host to have its own shared memory and cores. In version 5, the collectives
#: of `han` hang between hosts that are one machine.
_ON_ONE_MACHINE = "--mca btl self,tcp --mca btl_tcp_if_include lo --mca coll ^han --bind-to none"


class MpiRun:
    """One run of mpiexec across a job's hosts.

    `request` turns a line of shell into what a host's shell reads.
    """

    def __init__(
        self,
        hosts: Sequence[Host],
        processes: int,
        request: Callable[[str], bytes],
        guard: Callable[[], object],
    ) -> None:
        if not isinstance(processes, int) or processes < 1:
            raise Fault(f"processes: {quoted(processes)} is not a whole number of 1 or more")
        self.hosts = hosts[:processes]
        if len(self.hosts) > MAX_HOSTS:
            raise Fault(f"an MPI run may have {MAX_HOSTS} hosts, not {len(self.hosts)}")
        self._processes = processes
        self._request = request
        self._guard = guard
        self._key = os.urandom(6).hex()
        self._mark = f"\x1e{self._key}"
        self._fanout = Fanout(self._watch, len(self.hosts) + 2)
        self._ticks_left: int | None = None  # No clock: a slow reader of the output stops these.
        self._is_decided = False
        self._received = b""
        self._output = HostCall(hosts[0], b"", has_begun=True)
        self._filters: list[_StatusFilter] = []

    def run(
        self,
        command: str,
        mpiexec: str,
        timeout_s: float | None,
        sinks: tuple[Sink | None, Sink | None],
    ) -> HostCall:
        """Returns the output of all hosts and the status, as if of one call."""
        output = self._output
        first = self.hosts[0]
        prepare = _PREPARE.format(key=self._key)
        output.on_stdout, output.on_stderr = sinks
        listener = HostCall(first, self._request(prepare + _LISTEN))
        listener.on_stdout = self._launch
        listener.on_end = _require_start

        def end(call: HostCall) -> None:
            self._end_within(0 if call.status is None else _GRACE_S, call.status)
            self._fanout.stop(listener)

        main = self._relayed(first, prepare + self._start(command, mpiexec))
        main.timeout_s = timeout_s
        main.on_end = end
        self._fanout.run([main, listener])
        for status_filter in self._filters:
            status_filter.flush()
        return output

    def _start(self, command: str, mpiexec: str) -> str:
        slots: Counter[str] = Counter()
        each, extra = divmod(self._processes, len(self.hosts))
        for number, host in enumerate(self.hosts):
            slots[host.address] += each + (number < extra)
        rank = _RANK.format(command=shlex.quote(command), mark=shlex.quote(self._mark))
        return _START.format(
            agent=shlex.quote(_AGENT),
            mpiexec=shlex.quote(mpiexec),
            slots=shlex.join(str(word) for pair in slots.items() for word in pair),
            first=shlex.quote(self.hosts[0].address),
            sharing=_ON_ONE_MACHINE if all(host.ssh is None for host in self.hosts) else "",
            count=self._processes,
            rank=shlex.quote(rank),
        )

    def _launch(self, chunk: bytes) -> None:
        *lines, self._received = (self._received + chunk).split(b"\n")
        for address, _, text in (os.fsdecode(line).partition(" ") for line in lines):
            if (host := next((h for h in self.hosts if h.address == address), None)) is None:
                raise Fault(f"mpiexec asks for {quoted(address)}, which is not the job's")
            proxy = self._relayed(host, os.fsdecode(base64.b64decode(text)))
            proxy.on_end = self._proxy_ended
            self._fanout.add(proxy)

    def _proxy_ended(self, call: HostCall) -> None:
        if self._ticks_left is None:
            _require_start(call)
            if call.status:  # As when its connection broke. mpiexec may never notice.
                self._output.status = call.status
                self._ticks_left = round(_GRACE_S / TICK_S)

    def _relayed(self, host: Host, line: str) -> HostCall:
        errors = partial(self._output.keep, "stderr")
        status_filter = _StatusFilter(
            self._mark.encode(), errors, partial(self._end_within, _GRACE_S)
        )
        self._filters.append(status_filter)
        sinks = partial(self._output.keep, "stdout"), status_filter.add
        return HostCall(host, self._request(_LEND_STREAMS + line), None, *sinks, keeps_stdout=False)

    def _end_within(self, seconds: float, status: int | None) -> None:
        """The first to end the run decides its status."""
        if not self._is_decided:
            self._is_decided = True
            self._output.status = status
            self._ticks_left = round(seconds / TICK_S)

    def _watch(self) -> None:
        self._guard()
        if self._ticks_left == 0:
            self._fanout.stop()
        elif self._ticks_left:
            self._ticks_left -= 1


class _StatusFilter:
    """Removes the ranks' exit statuses from a stream, whose chunks may end anywhere."""

    def __init__(self, mark: bytes, sink: Sink, on_status: Callable[[int], object]) -> None:
        self._mark = mark
        self._sink = sink
        self._on_status = on_status
        self._held = b""

    def add(self, chunk: bytes) -> None:
        parts = re.split(re.escape(self._mark) + rb"([0-9]{3})", self._held + chunk)
        for status in parts[1::2]:
            self._on_status(int(status))
        cut = parts[-1].find(self._mark[:1], -len(self._mark) - 2)
        parts[-1], self._held = (parts[-1], b"") if cut < 0 else (parts[-1][:cut], parts[-1][cut:])
        self._sink(b"".join(parts[::2]))

    def flush(self) -> None:
        self._sink(self._held)


def _require_start(call: HostCall) -> None:
    """mpiexec would wait for ever for a host whose part never began."""
    if not call.has_begun or call.status in (126, 127):
        raise Fault(f"cannot start MPI on {call.failure}")
