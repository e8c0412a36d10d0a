# usage: oar.sh STEP ARGUMENT...
# Each step but download needs a namespace of its own, as it changes /etc, /usr and /var.
set -eu
umask 022
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C DEBIAN_FRONTEND=noninteractive
nodes="1:red 2:red 3:blue 4:blue"

step_download() {
    apt=$1/apt
    shift
    mkdir -p "$apt/lists/partial" "$apt/archives/partial"
    private="-o Dir::State::Lists=$apt/lists -o Dir::Cache=$apt -o Debug::NoLocking=1"
    apt-get update -qq $private
    apt-get install -qq -y $private --download-only --no-install-recommends "$@"
}

# Leaves in layer.tar all that installing has changed.
step_install() {
    mount -t tmpfs -o mode=755 none /run
    mkdir /run/result
    mount --bind "$1" /run/result
    overlay
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    mkdir -p /etc/postgresql-common/createcluster.d
    echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/none.conf
    rm -rf /etc/postgresql /var/lib/man-db/auto-update
    apt-get install -qq -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
        -o Dpkg::Options::=--force-confold /run/result/apt/archives/*.deb
    configure_hosts
    configure_oar
    step_database stop
    tar -C /run/upper --xattrs --xattrs-include='*' --numeric-owner -cf /run/result/layer.tar .
    rm -r /run/result/apt
}

step_start() {
    mount -t tmpfs -o mode=755 none /run
    mkdir /run/upper /run/sshd
    tar -C /run/upper --xattrs --xattrs-include='*' --numeric-owner -xpf "$1/layer.tar"
    overlay
    step_database start
    /usr/sbin/sshd -f /etc/oar/sshd_config
    /usr/sbin/sshd -f /etc/ssh/ordinary_config
    setsid Almighty >/var/log/oar-server.log 2>&1 &
    until ss -Hltn 'sport = 6666' | grep -q .; do
        kill -0 $!
        sleep 0.05
    done
}

step_database() {
    as_postgres pg_ctl --silent -D /var/lib/oar-database -l /var/lib/oar-database/log "$1" \
        -o '-c fsync=off -c autovacuum=off -c jit=off'
}

step_server_port() {
    sed -i "s/^SERVER_PORT=.*/SERVER_PORT=\"$1\"/" /etc/oar/oar.conf
}

overlay() {
    for folder in etc usr var; do
        mkdir -p /run/upper/$folder /run/work/$folder
        mount -t overlay -o lowerdir=/$folder,upperdir=/run/upper/$folder,workdir=/run/work/$folder \
            none /$folder
    done
    mkdir -p -m 1777 /run/postgresql /run/lock
    hostname frontend
}

as_postgres() {
    program=$(ls -v /usr/lib/postgresql/*/bin/"$1" | tail -n 1)
    shift
    setpriv --reuid=postgres --regid=postgres --clear-groups "$program" "$@"
}

configure_hosts() {
    rm -f /etc/hosts
    printf '127.0.0.1 localhost\n127.0.0.10 frontend\n' >/etc/hosts
    for node in $nodes; do
        echo "127.0.0.1${node%:*} node${node%:*}" >>/etc/hosts
    done
    sed -i 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf
    for user in nobody daemon; do
        install -d -o $user /var/lib/$user /var/lib/$user/.ssh
        sed -i -E "s|^($user:([^:]*:){4}).*|\1/var/lib/$user:/bin/sh|" /etc/passwd
    done
    keys=/var/lib/nobody/.ssh
    ssh-keygen -q -t ed25519 -N '' -f $keys/id_ed25519
    cp $keys/id_ed25519.pub $keys/authorized_keys
    chown -R nobody $keys
    ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ordinary_key
    echo "* $(cat /etc/ssh/ordinary_key.pub)" >$keys/known_hosts
    printf '%s\n' 'HostKey /etc/ssh/ordinary_key' 'AuthenticationMethods publickey' \
        'AllowUsers nobody' 'KexAlgorithms curve25519-sha256' 'PidFile none' >/etc/ssh/ordinary_config
    echo 'KexAlgorithms curve25519-sha256' >>/etc/oar/sshd_config
}

configure_oar() {
    sed -i -E -e '/^(JOB_RESOURCE_MANAGER_PROPERTY_DB_FIELD|CPUSET_PATH)=/d' \
        -e 's/^(DB_BASE_PASSWD(_RO)?)=.*/\1="oar"/' \
        -e 's/^(FINAUD_FREQUENCY)=.*/\1="0"/' \
        -e 's/^(SCHEDULER_JOB_SECURITY_TIME)=.*/\1="1"/' /etc/oar/oar.conf
    printf '%s\n' 'WALLTIME_CHANGE_ENABLED="yes"' 'WALLTIME_MAX_INCREASE=7200' \
        'SCHEDULER_MIN_TIME_BETWEEN_2_CALLS="0"' >>/etc/oar/oar.conf
    # How often the server looks for work unasked has no setting.
    sed -i -E 's/^(my \$(read_commands_timeout|villainstimeout)) = 10;/\1 = 2;/' /usr/lib/oar/Almighty
    install -d -o postgres /var/lib/oar-database
    as_postgres initdb --no-sync --encoding=UTF8 /var/lib/oar-database
    step_database start
    oar-database --create --db-is-local
    oarproperty -a cluster -c
    for node in $nodes; do
        as_postgres psql -q oar -c "INSERT INTO resources (network_address, cluster, state, state_num)
            VALUES ('node${node%:*}', '${node#*:}', 'Alive', 1)"
    done
}

step=$1
shift
"step_$step" "$@"
