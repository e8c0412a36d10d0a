"""Network boot that we serve ourselves: the loaders, and dnsmasq for DHCP and TFTP."""
