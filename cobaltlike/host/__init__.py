"""What the daemons need of their host: files, locks, sockets, TLS and systemd."""
