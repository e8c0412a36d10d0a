"""ipmi_sim as a BMC whose serial port is a TCP port on loopback."""

PASSWORD = "opensesame"

_CONFIG = f"""\
name "bmc"
set_working_mc 0x20
startlan 1
  addr 127.0.0.1 {{port}}
  priv_limit admin
  allowed_auths_admin md5
  guid 0123456789abcdef0123456789abcdef
endlan
sol "tcp:127.0.0.1:{{serial_port}}" 115200
user 2 true "tester" "{PASSWORD}" admin 10 md5
"""
_COMMANDS = """\
mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 1 1 1 0x80 1 1
mc_enable 0x20
"""


def bmc_options(folder, port, serial_port):
    """Writes its files, and returns its arguments."""
    (folder / "lan.conf").write_text(_CONFIG.format(port=port, serial_port=serial_port))
    (folder / "commands").write_text(_COMMANDS)
    return ["-c", folder / "lan.conf", "-f", folder / "commands", "-s", folder, "-n"]
