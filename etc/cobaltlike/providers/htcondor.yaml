# An example: whole machines from an HTCondor pool. Nothing reads this file.
# Copy the part that you need into cobaltlike.yaml, and bind a queue to it:
#
#   cqadm --setq 'provider=pool maxleased=8' QUEUE
#   qsub -q QUEUE -n 2 -t 30 --attrs machines=wn01,wn02 ./run.sh
#
# It needs the extra "htcondor". docs/leases.rst has the settings that all providers share.
#
# The daemons' account submits every placeholder, so the pool charges it for all leases. condor_q
# shows a lease as one batch, named by its tag. Let the account log in with a token. The system
# daemon's unit has a /tmp of its own and hides /home, so HTCondor's FS method and a token in a home
# folder are out of its reach. A file for condor_config:
#
#   COLLECTOR_HOST = manager.example.org
#   SEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS
#   SEC_TOKEN_DIRECTORY = /var/lib/cobaltlike/condor-tokens
#
# A placeholder takes all of a machine's CPUs and memory. That needs a slot with all its CPUs, such
# as HTCondor's default partitionable slot. A request fails at once if there are too few of those,
# if it names a machine that the collector does not list, or if it breaks one of the schedd's submit
# requirements.
#
# Nothing drains a machine for us. On a pool that is always busy with small jobs, a request may wait
# until start_timeout; condor_defrag can empty machines. A placeholder is idle, so a pool whose
# policy evicts idle or long jobs ends the lease.
#
# Placeholders have no walltime. The schedd removes them `keepalive` after the last renewal, at its
# next check of policy (PERIODIC_EXPR_INTERVAL, 60 s by default). That time runs on while the schedd
# cannot be reached, so make keepalive longer than any outage that jobs should outlast. Keep it
# above a minute in any case, since a running placeholder may hear of a renewal 30 s late
# (SCHEDD_JOB_QUEUE_NOTIFY_UPDATES).

system:
  providers:
    pool:
      driver: htcondor
      # Without these three, this host's own HTCondor settings and schedd are used.
      # A file of HTCondor's settings, which can name the folder that holds our token.
      # condor_config: /etc/cobaltlike/condor_config
      # A schedd on another host, by the name that `condor_status -schedd` shows.
      # schedd: submit.example.org
      # Where the pool's machines and that schedd are listed, in place of COLLECTOR_HOST.
      # collector: manager.example.org:9618

      # Completes each name in machines= that has no dot.
      # host_suffix: .example.org
      # How long one call to the pool may take. At most 30s.
      timeout: 20s
