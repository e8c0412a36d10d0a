# Settings that use every section and every driver. 'scripts/freeze state' copies this file into
# each version's fixtures. It is only read: nothing is started with it.
run_dir: run
state_dir: state
account: cobaltlike
admins: [ann, bob]
log_level: warn
dashboard: {listen: 127.0.0.1, port: 8271}
forker: {allow_root: yes}
queue_manager: {default_walltime: "2:00:00", max_requeues: 1, keep_history: 365d}
accounting: {folder: accounts, resource_name: rack}
mail: {server: localhost, port: 2525, sender: batch@example.org}
scheduler: {policy: easy-sjbf, protected_jobs: 8, fair_share: 0.5, half_life: 1d12h, locality: rack}
network:
  folder: network
  host: head.example.org
  listen: 127.0.0.1
  token_lifetime: 30d
  system: {host: 192.0.2.2, listen: 192.0.2.2, port: 9000}
system:
  callback: {address: 192.0.2.1, port: 8261}
  min_walltime: 0
  hold_time: 90
  kill_grace: 30s
  launch_timeout: 5m
  orphan_grace: 1m
  script_timeout: 2m
  audit_interval: 0
  hooks: {allocate: [/bin/echo, in], release: /bin/true}
  boot:
    - {driver: pxelinux, folder: pxelinux.cfg}
    - {driver: grub, folder: grub}
    - {driver: ipxe, folder: ipxe}
  power:
    pdu1: {driver: snmp, model: apc-rpdu2, address: 192.0.2.5, community_file: secrets/example, stagger: 2s}
    pdu2:
      driver: snmp
      model: raritan-px2
      address: 192.0.2.6
      version: 3
      user: cobaltlike
      auth_key_file: credential:example
      privacy_key_file: credential:example
    bmc: &bmc {driver: ipmi, address: "{node}-bmc", user: admin, password_file: credential:example}
    newer-bmc: {<<: *bmc, driver: redfish, verify_tls: false}
    pm: {driver: powerman, address: localhost, port: 10102}
    relay: {driver: command, program: /bin/true, arguments: [-q], one_device: true}
  pools:
    default:
      rebuild: user-change
      idle_time: 1h
      build_timeout: 20m
      boot_timeout: 5m
      probe: {driver: tcp, port: 2222}
      probe_interval: 0.5
      launch: {driver: local}
      prologue: /bin/true
      epilogue: [/bin/echo, done]
      attempts: 3
      test_image: small
      retest_after: 1h
      lost_after: 0
    remote:
      probe: {driver: ssh, login: root, command: test -e /etc/image}
      launch: {driver: ssh, port: 2222, scratch: /scratch, allow_head: false}
    quiet: {probe: {driver: ping}}
  providers:
    spinnaker: {driver: spalloc, server: localhost, owner: rack, machine: bench, keepalive: 5m}
    pool: {driver: htcondor, host_suffix: .example.org, timeout: 10s, start_timeout: 2h}
    grid: {driver: oar, frontend: oar.example.org, ssh: {login: rack}, types: [allow_classic_ssh]}
    pilots: {driver: pilot, resource: local.localhost, cpus_per_node: 4, attempts: 1}
