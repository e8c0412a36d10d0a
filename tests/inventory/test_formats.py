"""What holds for every format."""

from pathlib import Path

import pytest

from cobaltlike.faults import Fault
from cobaltlike.inventory.formats import read_file

SAMPLES = Path(__file__).parent / "samples"
FORMATS = {
    "rack.csv": "csv",
    "rack.yaml": "yaml",
    "rack.json": "yaml",
    "genders": "genders",
    "ethers": "ethers",
    "dnsmasq.conf": "dnsmasq",
    "hostsfile": "dnsmasq",
    "dhcpd.conf": "dhcpd",
    "powerman.conf": "powerman",
}
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "no last newline": str.rstrip,
    "comment": lambda text: '# Ann\'s 19" rack, "as built\n' + text,
}
A, B = "02:00:00:00:00:0a", "02:00:00:00:00:0b"


@pytest.mark.parametrize("sample", sorted(FORMATS.keys() - {"powerman.conf"}))
def test_one_rack_reads_the_same_in_every_format(sample):
    format, listing = read_file(SAMPLES / sample)
    assert format == FORMATS[sample]
    assert [(e.name, e.mac, e.address) for e in listing.entries.values()] == [
        (f"n0{n}", f"02:ab:00:00:00:0{n}", f"10.0.0.{n}") for n in (1, 2, 4)
    ]


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("sample", FORMATS)
def test_how_a_file_was_saved_changes_nothing(nodes, sample, way):
    text = (SAMPLES / sample).read_text("utf-8")
    assert nodes(SAVED[way](text)) == nodes(text)


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("name,mac", "{},{}"),
        ("nodes:", "- {{name: {}, mac: '{}'}}"),
        ("# genders", "{} mac={}"),
        ("# ethers", "{1} {0}"),
        ("port=0", "dhcp-host={1},{0}"),
        ("# hostsfile", "{1},{0}"),
        ("authoritative;", "host {} {{ hardware ethernet {}; }}"),
    ],
)
def test_every_bad_line_is_reported_with_its_number(problems, head, line):
    hosts = [("n1", A), ("n2", "aa:bb:cc"), ("n3", A.upper()), ("n1", B)]
    bad_mac, same_mac, same_name = problems("\n".join([head, *(line.format(*h) for h in hosts)]))
    assert bad_mac == "f line 3: 'aa:bb:cc' is not a MAC address (six octets expected)"
    assert same_mac.startswith("f line 4: ")
    assert same_mac.endswith(f"MAC address {A} already belongs to n1 on line 2")
    assert same_name in ("f line 5: n1 is already on line 2", f"f line 5: n1 already has mac '{A}'")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,ip\nn1,10.0.0.1\nn2,10.0.0.1/24", "3: n2: address 10.0.0.1 already belongs to n1"),
        ("name,power\nn1,a:1+b:1\nn2,b:1", "3: n2: outlet b:1 already belongs to n1 on line 2"),
        ("name,ip\nn1,10.0.0.256", "2: '10.0.0.256' is not an IP address"),
        (f"name,mac\n../n1,{A}", "2: '../n1' is not a name"),
        ("name,note\nn1,\x1b[2J", r"2: '\x1b[2J' is not one plain line"),
        ("n[1-50001] a", "1: there are more than the limit of 50,000 nodes"),
        ("n1 " + ",".join(f"a{n}" for n in range(257)), "1: n1 is over the limit of 256"),
    ],
    ids=range(7),
)
def test_bad_values_and_excess_are_refused(problems, text, message):
    (problem,) = problems(text)
    assert problem.startswith(f"f line {message}")


def test_reading_stops_when_every_line_is_wrong(problems):
    found = problems("name,mac\n" + "".join(f"n{n},x\n" for n in range(500)))
    assert (len(found), found[-1]) == (51, "f line 52: stopped reading after 50 problems")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing yet\n", "names no nodes"),
        ("name,mac\n", "read as csv, names no nodes"),
        ("dhcp-hostsfile=/etc/hosts.dhcp\n", "dhcp-hostsfile is not followed"),
        ("10.0.0.1 n1\n10.0.0.2 n2\n", "cannot tell the format"),
        ("Rechner,Raum\nn1,r1\n", "cannot tell the format"),
        (f"n1;{A}\nn2;{B}\n", "give a table a header row"),
        ("Dear all, the rack has come.\n", "cannot tell the format"),
    ],
)
def test_what_lists_no_nodes_is_not_taken_for_a_list(read, text, message):
    with pytest.raises(Fault, match=message):
        read(text)


def test_a_workbook_is_told_to_be_saved_as_csv():
    with pytest.raises(Fault, match="save the sheet as CSV"):
        read_file(Path("rack.XLSX"))


def test_the_format_can_be_chosen(nodes):
    assert list(nodes("a,b\n", "genders")) == ["a", "b"]


@pytest.mark.parametrize(
    "text",
    [
        "name,BMC Password,bmc_user,url,rack\nn1,hunter2,hunter2,ipmi://a:hunter2@b,r1",
        "n1: {rack: r1, bmc: {username: hunter2, pass: hunter2}, snmpCommunity: hunter2}",
        "n1 rack=r1,ipmi_pw=hunter2",
    ],
)
def test_logins_never_become_attributes(read, text):
    listing = read(text)
    assert listing.entries["n1"].values == {"rack": "r1"}
    assert listing.notes and "hunter2" not in str(listing.notes)
