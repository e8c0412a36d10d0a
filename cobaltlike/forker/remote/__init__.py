"""Runs a script detached on a node, and follows it over SSH.

node.sh     all that runs on the node
follower    the process on the head that starts the script, copies its output and reports its end
connection  one ssh, to a shell that has read node.sh
node        the commands of node.sh, as methods
orders      the shepherd's signals and extensions
output      appends a stream to the job's file, exactly once
outcomes    what the facts on the node mean for the job
progress    the follower's record in the spool, from which the next follower goes on
"""
