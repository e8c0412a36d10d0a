# An example: nodes from an OAR cluster. Nothing reads this file.
# Copy the part that you need into cobaltlike.yaml, and bind a queue to it:
#
#   cqadm --setq 'provider=grid maxleased=16' QUEUE
#
# A line with no space after its # is a setting that is switched off. It shows the default,
# unless the text above it calls it an example.
#
# It needs OAR's own commands, here or on a front end, and no Python package. docs/leases.rst has
# the settings that all providers share, of which keepalive has no effect here.
#
# Every lease belongs to one OAR user: ssh.login, or else the daemons' account. OAR refuses root.
# Its listing shows a lease as the command `env COBALTLIKE_LEASE=TAG sleep ...`, and other jobs of
# that user are left alone. In a job's name, _ replaces all but letters, digits and _.-
#
# OAR's commands are setuid. Under the system daemon's unit, which has NoNewPrivileges=yes, they
# fail with "Cannot setgid with oar gid". Set `frontend: localhost`, so that sshd starts them
# outside the sandbox, and give the daemons' account a key for a login that has a shell. Switching
# NoNewPrivileges off is not enough, as CapabilityBoundingSet also forbids a change of user.
#
# `cobaltlike extend` needs WALLTIME_CHANGE_ENABLED at the site. It fails unless OAR grants all the
# time within 30 s, which it does not if another job is due on the nodes, or if the site postpones
# changes. OAR may still grant the time later, but the job keeps its old walltime.
#
# The commands of one call have 60 s in all. After that, or when ssh or OAR's database is down, OAR
# counts as unreachable, and its leases stand. With OAR's server down but its database up, a request
# is stored, and waits.

system:
  providers:
    grid:
      driver: oar

      # Where OAR's commands run, through ssh. Without it they run here, which the sandbox of
      # the system daemon's unit forbids: see above. Example:
      #frontend: frontend.example.org
      # It takes login, port, identity_file, known_hosts_file, options, program and timeout, as
      # the ssh launcher does. Without known_hosts_file, any host key is accepted. Example:
      #ssh:
      #  login: testbed
      #  identity_file: /var/lib/cobaltlike/home/.ssh/id_ed25519
      #  known_hosts_file: /var/lib/cobaltlike/home/.ssh/known_hosts

      # What oarsub gets as -l, less the walltime. $nodes is the job's -n. Quote an expression
      # that begins with a condition: "{gpu='YES'}/switch=1/nodes=$nodes".
      # The job's -n is what counts against maxleased. Expressions and options are the admin's
      # alone: to offer several, set up a provider and a queue for each.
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
