# An example: nodes from an OAR cluster. Nothing reads this file.
# Copy the part that you need into cobaltlike.yaml, and bind a queue to it:
#
#   cqadm --setq 'provider=grid maxleased=16' QUEUE
#
# A line with no space after its # is a setting that is switched off. It shows the default,
# unless the text above it calls it an example.

system:
  providers:
    grid:
      driver: oar

      # Where OAR's commands run, through ssh. Without it they run here, which the sandbox of
      # the system daemon's unit forbids: see docs/oar.rst. Example:
      #frontend: frontend.example.org
      # Example:
      #ssh:
      #  login: testbed
      #  identity_file: /var/lib/cobaltlike/home/.ssh/id_ed25519
      #  known_hosts_file: /var/lib/cobaltlike/home/.ssh/known_hosts

      # What oarsub gets as -l, less the walltime. $nodes is the job's -n. Quote an expression
      # that begins with a condition: "{gpu='YES'}/switch=1/nodes=$nodes".
      #resources: /nodes=$nodes
      # For a job that names no cluster. Example:
      #cluster: paravance

      # Job types that every lease has. Example:
      #types: [allow_classic_ssh]
      # Those that a job may add with --attrs types=A,B. Example:
      #optional_types: [besteffort, exotic]
      # More words for oarsub. Example:
      #options: [--queue, production]

      # Added to the job's walltime, as OAR's clock starts before the script does.
      #margin: 1m
