# An example: SpiNNaker boards from a spalloc server. Nothing reads this file.
# Copy the part that you need into cobaltlike.yaml, and bind a queue to it:
#
#   cqadm --setq 'provider=spinnaker maxleased=12' QUEUE
#   qsub -q QUEUE -n 1 -t 30 --attrs chips=200 ./simulate.sh
#
# It needs the extra "spalloc". The values below are the defaults. docs/leases.rst has the settings
# that all providers share.
#
# spalloc has no walltime: it frees the boards `keepalive` after the last renewal. It takes any
# client's question about a job for a renewal, so a `spalloc-job --watch` keeps an orphan alive.
#
# A server that restarts without its saved state has lost every lease. A job that it later numbers
# like one of ours is told apart by the tag, and left alone.

system:
  providers:
    spinnaker:
      driver: spalloc
      # A host name or an IPv4 address, and its TCP port.
      server: localhost
      port: 22244
      # Whom the server's admins see in spalloc-ps. Each job's tag is added to it.
      owner: cobaltlike
      # Without this, the server chooses among the machines that have the tag "default".
      # machine: bench
      # How long the server may take to answer. At most 90s. `cobaltlike leases power` waits for
      # the boards for half of this or a quarter of keepalive, whichever is less.
      timeout: 30s
