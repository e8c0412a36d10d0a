"""mpiexec on the first host, for MPICH and Open MPI.

It is given an agent in place of ssh, which hands each login back to us. So the hosts need no keys
for one another, and each one's processes end with the caller.
"""

import base64
import os
import shlex
from collections import Counter
from collections.abc import Callable, Sequence

from cobaltlike.client._fanout import Call, Fanout
from cobaltlike.client._hosts import Host
from cobaltlike.core.faults import Fault
from cobaltlike.core.text import quoted

MAX_HOSTS = 256  # Each has a connection of its own, with three descriptors.

_PREPARE = """\
own={own}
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
_START = """\
printf %s {agent} >"$own/agent" && chmod 700 "$own/agent" || exit 126
if ! command -v {mpiexec} >/dev/null; then
    echo "$COBALTLIKE_HOST has no" {mpiexec} "on its PATH" >&2
    exit 127
fi
case $({mpiexec} --version 2>&1) in
*HYDRA*)
    printf '%s:%s\\n' {slots} >"$own/machines"
    exec {mpiexec} -rmk user -f "$own/machines" -launcher rsh -launcher-exec "$own/agent" \\
        -localhost {first} -genvnone -wdir / -n {count} /bin/sh -c {rank}
    ;;
*OpenRTE* | *'Open MPI'*)
    printf '%s slots=%s\\n' {slots} >"$own/machines"
    exec {mpiexec} --hostfile "$own/machines" --mca plm rsh --mca plm_rsh_agent "$own/agent" \\
        --mca plm_rsh_no_tree_spawn 1 --leave-session-attached --allow-run-as-root \\
        {sharing} --wdir / -n {count} /bin/sh -c {rank}
    ;;
esac
echo {mpiexec} "on $COBALTLIKE_HOST is neither MPICH's nor Open MPI's" >&2
exit 127
"""
# MPICH's mpiexec merges the ranks' statuses bit by bit, with those of the ranks that it killed.
_RANK = """\
cd "$COBALTLIKE_FOLDER" || exit
/bin/sh -c {command} && exit
status=$?
echo $status >>{own}.failed
exit $status
"""
#: Open MPI takes each host to have its own shared memory and cores.
_ON_ONE_MACHINE = "--mca btl self,tcp --mca btl_tcp_if_include lo --bind-to none"

#: Makes a call of a host and a line of shell.
Calling = Callable[[Host, str], Call]


class MpiRun:
    def __init__(self, hosts: Sequence[Host], processes: int, command: str, mpiexec: str) -> None:
        if not isinstance(processes, int) or processes < 1:
            raise Fault(f"processes: {quoted(processes)} is not a whole number of 1 or more")
        self.hosts = hosts[:processes]
        if len(self.hosts) > MAX_HOSTS:
            raise Fault(f"an MPI run may have {MAX_HOSTS} hosts, not {len(self.hosts)}")
        self._processes, self._command, self._mpiexec = processes, command, mpiexec
        self._own = f'"${{COBALTLIKE_FOLDER%/*}}"/mpi-{os.urandom(6).hex()}'
        self._heard = b""

    def run(
        self, calling: Calling, guard: Callable[[], object], main: Callable[[str], Call]
    ) -> Call:
        """`main` makes the call that has the output, of mpiexec's line of shell."""
        fanout, prepare = Fanout(guard, len(self.hosts) + 2), _PREPARE.format(own=self._own)
        by_address = {host.address: host for host in reversed(self.hosts)}
        mpiexec = main(prepare + self._start())
        mpiexec.on_end = lambda call: fanout.stop()

        def launch(chunk: bytes) -> None:
            *lines, self._heard = (self._heard + chunk).split(b"\n")
            for address, _, text in (os.fsdecode(line).partition(" ") for line in lines):
                if address not in by_address:
                    raise Fault(f"mpiexec asks for {quoted(address)}, which is not the job's")
                proxy = calling(by_address[address], os.fsdecode(base64.b64decode(text)))
                proxy.on_end = _require_start
                fanout.add(proxy)

        listener = calling(self.hosts[0], prepare + _LISTEN)
        listener.on_stdout, listener.on_end = launch, _require_start
        fanout.run([mpiexec, listener])
        if mpiexec.status and mpiexec.has_begun:
            mpiexec.status = self._true_status(mpiexec.status, calling, guard)
        return mpiexec

    def _start(self) -> str:
        slots: Counter[str] = Counter()
        each, extra = divmod(self._processes, len(self.hosts))
        for number, host in enumerate(self.hosts):
            slots[host.address] += each + (number < extra)
        rank = _RANK.format(command=shlex.quote(self._command), own=self._own)
        return _START.format(
            agent=shlex.quote(_AGENT),
            mpiexec=shlex.quote(self._mpiexec),
            slots=shlex.join(str(word) for pair in slots.items() for word in pair),
            first=shlex.quote(self.hosts[0].address),
            sharing=_ON_ONE_MACHINE * all(host.ssh is None for host in self.hosts),
            count=self._processes,
            rank=shlex.quote(rank),
        )

    def _true_status(self, status: int, calling: Calling, guard: Callable[[], object]) -> int:
        calls = [calling(host, f"cat {self._own}.failed") for host in self.hosts]
        Fanout(guard).run(calls)
        own = [int(word) for call in calls for word in call.stdout.split() if word.isdigit()]
        return status if status in own or not own else own[0]


def _require_start(call: Call) -> None:
    """mpiexec would wait for ever for a host whose part never began."""
    if not call.has_begun or call.status in (126, 127):
        raise Fault(f"cannot start MPI on {call.complaint}")
