# The settings of all the daemons. Only root may be able to change this file.
#
# After a change:  cobaltlike doctor; systemctl reload 'cobaltlike-*'
#
# A line with no space after its # is a setting that is switched off. It shows the default,
# unless the text above it calls it an example. Paths are relative to this file. Lengths of
# time are seconds, HH:MM:SS or 1h30m.

# The user that the units run the daemons as. The forker obeys this user and root.
account: cobaltlike

# Admins besides root and that user. An admin can run a job as any user but root. Example:
#admins: [ann, bob]

# error, warn, info or debug.
#log_level: info

# The sockets, and the databases. The units and the tmpfiles entries name these folders too.
#run_dir: /run/cobaltlike
#state_dir: /var/lib/cobaltlike

# For login nodes, Cobalt's own clients and daemons on several hosts, 'cobaltlike init' adds a
# section named network to the end of this file. See docs/network.rst.

# The web page and the metrics. Anywhere but on loopback they need 'cobaltlike init', and a token.
# With null, there is no dashboard.
#dashboard: {listen: 127.0.0.1, port: 8270}

# The nodes' serial consoles. With none of the first two keys, there are none. See docs/console.rst.
console:
  # The IPMI power controllers whose BMCs give consoles too. Example:
  #from_power: [bmc]
  # A node on port 7003 of ts1 has the attribute console=ts1:7003. Example:
  #servers: {ts1: {driver: telnet, host: 192.0.2.9}}
  # The most that one node's records take on disk.
  #size: 8M

forker:
  # Whether a job may run as root. With true, the daemons' user and the admins can become root.
  #allow_root: false
  # The most that one script may take of the head node, under systemd. With null, there is no
  # limit. Memory is a size such as 4G or a share of the head's, and tasks are processes and threads.
  #script_memory: 25%
  #script_tasks: 4096

# What each daemon allows each user who is no admin. See docs/trust.rst.
calls:
  # Further calls wait, and are refused after max_wait.
  #at_once: 4
  #max_wait: 30s
  # While others are calling, a user gets this share of the daemon's time, after a first burst.
  #share: 25%
  #burst: 0.5s

queue_manager:
  # For a job that names none.
  #default_walltime: 1h
  # How often sick nodes may send a job back to the queue.
  #max_requeues: 3
  # How long history keeps a job that has ended, such as 365d. 0 for ever.
  #keep_history: 0

accounting:
  # For the daily logs. With null, it is the folder accounting in state_dir. The daemons' user must
  # be able to write to any other, and their units need it in ReadWritePaths.
  #folder: null
  # The machine's name in each record.
  #resource_name: NOTSET

mail:
  # An SMTP server that relays for this host, such as localhost. With null, no mail is sent.
  #server: null
  #port: 25
  # One with no domain gets this host's name.
  #sender: cobaltlike
  # With null, STARTTLS is required whenever there is a user or a ca_file.
  #starttls: null
  # What vouches for the server's certificate. With null, this host's authorities.
  #ca_file: null
  # For a login. Put the password in secrets/mail, and name it as credential:mail.
  #user: null
  #password_file: null

scheduler:
  # The order among jobs of one score: default, fcfs, easy or easy-sjbf.
  #policy: default
  # How many of the oldest waiting jobs no other may delay. Example:
  #protected_jobs: 8
  # How much recent usage counts against a user and a project, and how fast it fades.
  #fair_share: 1
  #half_life: 7d
  # The attributes whose value a job's nodes should share, the closest first.
  #locality: [switch, rack]

system:
  # Where a node reports that its build is done. Set this to the head's address on the nodes'
  # network: real nodes cannot reach 127.0.0.1.
  callback:
    address: 127.0.0.1
    #port: 8260

  # The entries build-X and boot-X of each image X, and a link for each node. The daemons' user
  # must be able to write here, and the TFTP server to read. The driver is pxelinux, grub or ipxe.
  # Where nodes differ in their firmware, list several.
  boot:
    - {driver: pxelinux, folder: /tftpboot/pxelinux.cfg}

  # 'cobaltlike setup' adds the key agent, by which disks are erased between users and managed
  # images are written. With --netboot it adds netboot, for DHCP and TFTP. See docs/boot.rst.

  # The power controllers. A node on outlet 3 of pdu1 has the attribute power=pdu1:3.
  # credential:NAME is the first line of secrets/NAME, which only system and console are given,
  # and only when they start: systemctl restart cobaltlike-system. Examples:
  power:
    #pdu1:
    #  driver: snmp
    #  model: apc-rpdu2
    #  address: 192.0.2.5
    #  community_file: credential:pdu1
    #pdu2:
    #  driver: snmp
    #  model: raritan-px2
    #  address: 192.0.2.6
    #  version: 3
    #  user: cobaltlike
    #  auth_key_file: credential:pdu2-auth
    #  privacy_key_file: credential:pdu2-privacy
    #  stagger: 2s
    # A node with power=bmc has the BMC that this address gives; power=bmc:ADDRESS names another.
    #bmc:
    #  driver: ipmi
    #  address: "{node}-bmc"
    #  user: admin
    #  password_file: credential:bmc
    #newer-bmc:
    #  driver: redfish
    #  address: "{node}-bmc"
    #  user: admin
    #  password_file: credential:bmc
    # A node with power=pm has the plug that powerman knows by its name.
    #pm:
    #  driver: powerman

  # The switches that give jobs private networks. Only the ports and the VLAN ids that are listed
  # here are ever touched. The driver is netmiko, ovs or command. See docs/vlans.rst. Example:
  #networks:
  #  vlans: 100-199
  #  switches:
  #    sw1:
  #      driver: command
  #      program: /usr/local/sbin/set-vlans
  #      password_file: credential:sw1
  #      ports: Gi1/0/[1-24]

  # What nodes have in common. A node's attribute pool=NAME chooses another than default.
  # A pool that has nodes must stay here. To rename one, see docs/settings.rst.
  pools:
    default:
      # When a disk is written anew: always, user-change, image-change or never.
      #rebuild: always
      # How long a node stays up with no job, where its disk is kept.
      #idle_time: 10m
      # From power-on to the callback, and from there to the probe's answer.
      #build_timeout: 30m
      #boot_timeout: 10m
      # How a node shows that it is up, and how often it is asked.
      #probe: {driver: tcp, port: 22}
      #probe_interval: 2s
      # Where scripts run: local, on the head node, or ssh, on a job's first node.
      #launch: {driver: local}
      # Programs that prepare each node for a job, and clean it afterwards. Examples:
      #prologue: /usr/local/sbin/let-user-in
      #epilogue: [/usr/local/sbin/wipe-node, --scratch]
      # How often a node tries to come up for a job, before it or the image is blamed.
      #attempts: 2
      # The image that tests a suspect node, and the time from a quarantine to its test.
      #test_image: default
      #retest_after: 30m
      # How long a job's node may be silent before it counts as dead. 0 for no limit.
      #lost_after: 10m
      # Whether jobs get root on these nodes, and may add kernel options. See docs/trust.rst.
      #give_root: true
      #allow_kernel_options: true

  # Outside allocators go here, under the key providers. The folder providers/ beside this file
  # has examples to copy from, and nothing reads it. See docs/leases.rst.

  # Programs that are told when nodes join or leave a job. Examples:
  hooks:
    #allocate: [/usr/local/bin/xml_ledger.py, /var/lib/cobaltlike/ledger.xml]
    #release: [/usr/local/bin/xml_ledger.py, /var/lib/cobaltlike/ledger.xml]

  # For a prologue, an epilogue or a hook.
  #script_timeout: 5m
  # Between two comparisons of real power and links with the books. 0 for none.
  #audit_interval: 5m

  # Shorter jobs are refused.
  #min_walltime: 15m
  # From SIGTERM to SIGKILL.
  #kill_grace: 1m
  # How long placed nodes wait for their job, and a job for the forker.
  #hold_time: 5m
  #launch_timeout: 10m
  # How long a script outlives its job's record.
  #orphan_grace: 5m
