# An example: whole machines from an HTCondor pool. Nothing reads this file.
# Copy the part that you need into cobaltlike.yaml, and bind a queue to it:
#
#   cqadm --setq 'provider=pool maxleased=8' QUEUE
#   qsub -q QUEUE -n 2 -t 30 --attrs machines=wn01,wn02 ./run.sh

system:
  providers:
    pool:
      driver: htcondor
      # Without these three, this host's own HTCondor settings and schedd are used.
      # A file of HTCondor's settings, which can name the folder that holds our token.
      # condor_config: /etc/cobaltlike/condor_config
      # A schedd on another host, by the name that `condor_status -schedd` shows.
      # schedd: submit.example.org
      # Where the pool's machines and that schedd are listed.
      # collector: manager.example.org:9618

      # Completes each name in machines= that has no dot.
      # host_suffix: .example.org
      # How long one call to the pool may take. At most 30s.
      timeout: 20s
