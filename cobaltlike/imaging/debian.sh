#!/bin/sh
# Runs inside a new Debian root, after the user's script. It sets up the network and sshd, and
# removes what came from the build host and what no two nodes may share.
set -eu
umask 022

put() {
    mkdir -p "$(dirname "$1")"
    cat >"$1"
}

# The number is high, so that a file of the user's comes first.
put /etc/systemd/network/90-wired.network <<'END'
[Match]
Type=ether
Kind=!*

[Network]
DHCP=ipv4

[DHCPv4]
ClientIdentifier=mac
UseDomains=yes
END

# A server has ports without a cable.
put /etc/systemd/system/systemd-networkd-wait-online.service.d/any.conf <<'END'
[Service]
ExecStart=
ExecStart=/lib/systemd/systemd-networkd-wait-online --any
END

# sshd's open port tells the probe that the node is ready, so it waits until users may log in.
put /etc/systemd/system/ssh.service.d/node.conf <<'END'
[Unit]
After=systemd-user-sessions.service
END
echo 'ClientAliveInterval 30' | put /etc/ssh/sshd_config.d/node.conf
systemctl --quiet --root=/ enable systemd-networkd systemd-resolved ssh

[ -s /etc/hosts ] || printf '127.0.0.1 localhost\n::1 localhost\n' >/etc/hosts
ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
rm -f /etc/hostname /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /var/lib/systemd/random-seed
: >/etc/machine-id

# The address of a proxy or a mirror may hold a password.
rm -f /etc/apt/apt.conf.d/99build-host
sed -Ei 's|://[^/ ]*@|://|' /etc/apt/sources.list
