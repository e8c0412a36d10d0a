# An example: pilots of RADICAL-Pilot. Nothing reads this file.
# Copy the part that you need into cobaltlike.yaml, and bind a queue to it:
#
#   cqadm --setq 'provider=pilots maxleased=8' QUEUE
#
# Each pilot opens ports on all interfaces, with no authentication: see docs/leases.rst.
#
# A line with no space after its # is a setting that is switched off. It shows the default,
# unless the text above it calls it an example.
#
# It needs the extra "pilot". Of the settings that all providers share, leave launch at local, as
# the pilot itself takes the script to its node.
#
# The head node must have the batch system's commands, and must see the pilot's sandbox under the
# same path as the nodes do. Each user needs a home that can be written. A local pilot is about 35
# processes, so keep maxleased small.
#
# Left to itself, RADICAL-Pilot looks up, pings and asks a public time server. This provider stops
# all three, so the times in profiles are each host's own. A resource's definition may still have
# the agent fetch software, unless its virtenv_mode is local.
#
# The forker starts RADICAL-Pilot's client, which outlives the daemons, and cancels its pilot once
# `keepalive` passes without a renewal. A client has 10 minutes to stage out and cancel its pilot,
# and is then killed. If it gets SIGKILL, or the head node goes down, nobody cancels its job on a
# batch system, which then lasts at most as long as its runtime. A local pilot dies with its client.

system:
  providers:
    pilots:
      driver: pilot

      # RADICAL-Pilot's label for the machine, as SITE.NAME.
      #resource: local.localhost
      # Defines NAME, in the format of resource_SITE.json. All users must be able to read it.
      # Without it, the definition is RADICAL-Pilot's, or the user's own. Example:
      #resource_file: resource_campus.json
      # One of the resource's own, and not a remote one such as ssh. Example:
      #access_schema: local

      # The size of the resource's nodes, by which a job's cpus and gpus count against maxleased.
      # A job fails if the resource would make another number of nodes of them.
      #cpus_per_node: 8
      #gpus_per_node: 1

      # For a job that names none. Example:
      #project: TG-ABC123
      #queue: normal

      # Where sandboxes go, if not where the resource puts them. Example:
      #sandbox: /scratch/$USER
      # Whether to remove a pilot's sandbox at its end. A job may choose otherwise.
      #cleanup: false
      # Whether to record profiles, and copy them to the job's folder. A job may choose otherwise.
      #profile: false

      # Added to the job's walltime, for the agent's start and for staging. The sum is rounded up
      # to minutes, and `cobaltlike extend` can give at most the rest of the last one.
      #margin: 5m
