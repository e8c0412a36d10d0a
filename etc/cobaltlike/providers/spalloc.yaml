# An example: SpiNNaker boards from a spalloc server. Nothing reads this file.
# Copy the part that you need into cobaltlike.yaml, and bind a queue to it:
#
#   cqadm --setq 'provider=spinnaker maxleased=12' QUEUE
#   qsub -q QUEUE -n 1 -t 30 --attrs chips=200 ./simulate.sh

system:
  providers:
    spinnaker:
      driver: spalloc
      server: localhost
      port: 22244
      # Whom the server's admins see in spalloc-ps. Each job's tag is added to it.
      owner: cobaltlike
      # Without this, the server chooses among the machines that have the tag "default".
      # machine: bench
      # How long the server may take to answer. At most 90s.
      timeout: 30s
