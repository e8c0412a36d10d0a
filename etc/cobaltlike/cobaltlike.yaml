# The settings of all the daemons. Only root may be able to change this file.
#
# After a change:  cobaltlike doctor; systemctl reload 'cobaltlike-*'
#
# A line with no space after its # is a setting that is switched off. It shows the default,
# unless the text above it calls it an example. Paths are relative to this file. Lengths of
# time are seconds, HH:MM:SS or 1h30m.

# The user that the units run the daemons as. The forker obeys this user and root. Without this
# key, it is the forker's own user.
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

# The nodes' serial consoles. With none of the first two keys, there are none. See docs/power.rst.
console:
  # The IPMI power controllers whose BMCs give consoles too. Example:
  #from_power: [bmc]
  # A node on port 7003 of ts1 has the attribute console=ts1:7003. Example:
  #servers: {ts1: {driver: telnet, host: 192.0.2.9}}
  # The server of the nodes that have no other. Example:
  #default: ts1
  # The most that one node's records take in state_dir/consoles, from 64K to 1G. The admins' record
  # and each job's part keep their newest sixteenth to eighth of it, and the oldest parts go first.
  # A crash loses their last half second.
  #size: 8M
  # The silence after which a line's text counts as new. Raise it if a server delays text for longer.
  #quiet_time: 1s
  # For users' calls over TLS.
  #port: 8264

image_store:
  # For the files of managed images. With null, it is the folder images in state_dir. Make any other
  # with 'install -d -o cobaltlike -m 700', and add it to ReadWritePaths of cobaltlike-image-store.
  #folder: null
  # Of one image's file, and of all the images and uploads of one user.
  #max_size: 50G
  #quota: 100G
  # For users' calls over TLS.
  #port: 8263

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
  # While a user with a light load has called in the last 2 s, a heavy one gets this share of the
  # daemon's time, after a first burst.
  #share: 25%
  #burst: 0.5s

queue_manager:
  # For a job that names none.
  #default_walltime: 1h
  # How often sick nodes may send a job back to the queue.
  #max_requeues: 3
  # From SIGTERM to SIGKILL, for a job that is pre-empted.
  #preempt_grace: 1m
  # Whether a user who is in no project is refused.
  #require_project: false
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
  # How many of the oldest waiting jobs no other may delay, from 1 to 500. Without this key, it is 4
  # under the policy default, and 1 under the others. Example:
  #protected_jobs: 8
  # How much recent usage counts against a user and a project, from 0 to 100, and how fast it fades.
  #fair_share: 1
  #half_life: 7d
  # The attributes whose value a job's nodes should share, the closest first.
  #locality: [switch, rack]
  # The bounds on the reservations that users make for themselves. See docs/reservations.rst.
  user_reservations:
    # In one user's reservations at a time: a number, a percentage or all. With 0, only admins reserve.
    #max_nodes: 0
    # How long one may last, how far ahead it may start, and how many one user may have.
    #max_duration: 1d
    #max_ahead: 14d
    #max_per_user: 2
    # One that has had no job for so long is given back. With 0, none is.
    #max_unused: 30m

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
  # and only when they start, so restart both after a change. docs/power.rst has the keys for
  # pacing, which every controller takes. These are examples, in which a key that has a remark
  # beside it may be left out, and shows its default.
  power:
    #pdu1:
    #  driver: snmp
    #  model: apc-rpdu2
    #  address: 192.0.2.5
    #  community_file: credential:pdu1
    #  version: 2c              # Or 1, or 3.
    #  port: 161                # UDP.
    #  timeout: 2s              # For each of three sendings.
    # Version 3 has a user, and privacy_key_file turns on encryption.
    #pdu2:
    #  driver: snmp
    #  model: raritan-px2
    #  address: 192.0.2.6
    #  version: 3
    #  user: cobaltlike
    #  auth_key_file: credential:pdu2-auth
    #  privacy_key_file: credential:pdu2-privacy
    #  auth: sha                # Or md5, sha256 or sha512.
    #  privacy: aes             # That is AES-128. Or des.
    #  stagger: 2s
    # For a PDU of no listed model, give the OIDs. The outlet's number is appended to each.
    #pdu3:
    #  driver: snmp
    #  address: 192.0.2.8
    #  community_file: credential:pdu3
    #  oids:
    #    on_oid: 1.3.6.1.4.1.32473.1
    #    on_value: 1
    #    off_oid: 1.3.6.1.4.1.32473.1
    #    off_value: 2
    #    state_oid: 1.3.6.1.4.1.32473.2
    #    state_on: 1
    #    state_off: 2
    #    index_prefix: ""       # What goes before a bare outlet number.
    # A node with power=bmc has the BMC that this address gives; power=bmc:ADDRESS names another.
    # The address has no default, as the node's own name would send the password to a user's job.
    #bmc:
    #  driver: ipmi
    #  address: "{node}-bmc"
    #  user: admin
    #  password_file: credential:bmc
    #  port: 623                # UDP.
    #  interface: lanplus       # Or lan, for IPMI 1.5.
    #  cipher_suite: null       # That is 3, or 17 on a BMC that refuses 3.
    #  privilege: administrator # Or operator, whom a BMC may refuse lasting boot flags.
    #  timeout: 2s              # Before a packet is sent again.
    #  program: ipmitool        # It gets the password through its environment.
    #  network_boot: true       # Whether to set the boot device before each power-on.
    #newer-bmc:
    #  driver: redfish
    #  address: "{node}-bmc"
    #  user: admin
    #  password_file: credential:bmc
    #  auth: auto               # A session if the BMC gives one, or else basic. Or name either.
    #  scheme: https            # With http, the password is sent in clear.
    #  port: null               # That is 443, or 80 for http.
    #  ca_file: null            # Authorities or self-signed certificates, in place of this host's.
    #  verify_tls: true         # With false, any certificate is accepted.
    #  old_tls: false           # With true, so are TLS 1.0 and 1.1, and weak ciphers and keys.
    #  network_boot: true       # As for ipmi.
    # A node with power=pm has the plug that powerman knows by its name, where n1 is not n01.
    #pm:
    #  driver: powerman
    #  address: localhost       # Where powermand listens,
    #  port: 10101              # and on which port.
    #  program: pm              # Its client.
    # The program's path is absolute, or from this file's folder. It may have a password_file.
    #relays:
    #  driver: command
    #  program: /usr/local/sbin/switch-relay
    #  arguments: []            # They go before the action.
    #  one_device: false        # With true, all outlets share a queue, and power-ons are staggered.
    #  network_boot: false      # With true, the action network-boot runs before each on.

  # The switches that give jobs private networks. Only the ports and the VLAN ids that are listed
  # here are ever touched. The driver is netmiko, ovs or command. See docs/switches.rst. Example:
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
      # Where scripts run: local, on the head node, or ssh, on a job's first node. Without this key,
      # an entry image's script runs on the head node, and a managed image's on the node. Example:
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
      # How a managed image starts: kexec or reboot. How disks are erased: discard, zeros or never.
      #start_by: kexec
      #erase: discard
      # The disk that gets a managed image, and those that are never touched. Examples:
      #disk: rotational=false,size>=200G
      #keep_disks: [serial=S3Z9NB0K]
      # How many free nodes may wait in the ramdisk, and for how long a job counts as demand for them.
      #standby: all
      #standby_time: 12h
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
  # For copying a job's inputs to its nodes, and again for fetching its outputs.
  #staging_timeout: 10m
  # Between two comparisons of real power and links with the database. 0 for none.
  #audit_interval: 5m

  # Shorter jobs are refused.
  #min_walltime: 15m
  # From SIGTERM to SIGKILL.
  #kill_grace: 1m
  # How long nodes stay allocated to a job that has been placed but not started, and how long a job
  # keeps its nodes while the forker refuses its script.
  #hold_time: 5m
  #launch_timeout: 10m
  # How long a script may run on once the queue-manager no longer has its job.
  #orphan_grace: 5m
