# An example: pilots of RADICAL-Pilot. Nothing reads this file.
# Copy the part that you need into cobaltlike.yaml, and bind a queue to it:
#
#   cqadm --setq 'provider=pilots maxleased=8' QUEUE
#
# Each pilot opens ports on all interfaces, with no authentication: see docs/pilot.rst.
#
# A line with no space after its # is a setting that is switched off. It shows the default,
# unless the text above it calls it an example.

system:
  providers:
    pilots:
      driver: pilot

      # RADICAL-Pilot's label for the machine.
      #resource: local.localhost
      # Defines a resource that RADICAL-Pilot does not know. All users must be able to read it.
      # Example:
      #resource_file: resource_campus.json
      # One of the resource's own, and not a remote one. Example:
      #access_schema: local

      # The size of the resource's nodes, by which a job's cpus and gpus count against maxleased.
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

      # Added to the job's walltime, for the agent's start and for staging.
      #margin: 5m
