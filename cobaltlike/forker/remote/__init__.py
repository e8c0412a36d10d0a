"""Runs a script detached on a node, and follows it over SSH.

node.sh     all that runs on the node
follower    the process on the head that starts the script, copies its output and reports its end
connection  one ssh, to a shell that has read node.sh
node        the commands of node.sh, as methods
orders      the shepherd's signals and extensions
output      appends a stream to the job's file, exactly once
outcomes    what the facts on the node mean for the job
progress    the follower's record in the spool, from which the next follower goes on

node.sh stores the script's output in segments, records what happens as empty files, and keeps the
walltime. A link that only one shell can make keeps a repeated start from running the script twice.

The follower opens `progress`, becomes the user without an exec, and polls the node through one ssh.
It records the node's boot id before it starts the script, each write before it makes it, and the
outcome before it removes the node's folder. A new boot id means a reboot. While the follower has no
news from its node, the system daemon does not call the script late, because it may have ended in
time.
"""
