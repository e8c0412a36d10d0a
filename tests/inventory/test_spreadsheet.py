import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cobaltlike.inventory import spreadsheet
from cobaltlike.inventory.listing import Entry

A = "02:00:00:00:00:0a"


@pytest.mark.parametrize(
    "text",
    [
        f"HOSTNAME;MAC Address;Rack\nn1;{A};r1",
        f"Rack\tmac_addr\tNode Name\nr1\t{A}\tn1",
        f"sep=;\nHosts;;\nInventory: as of May;;\n;;\nname;mac;rack\n;;\nn1;{A};r1\n;;",
        f',,,\n, "name" , "mac" , "rack" ,\n, "n1" , "{A}" , "r1" ,',
        f"# name,mac,rack\nn1,{A},r1",
        f"#,name,mac (eth0),rack\n1,n1,{A},r1\n2,#n2,,r1",
        f"name,mac,rack\nFirst rack,,\nn1,{A},r1\n#n2,x,r1\nname,mac,rack\nTotal,,1",
        "name,mac,ip,rack\nn1,'02000000000a,N/A,r1",
        f"name,mac,rack,action\nn1\xa0,{A},r1,build-x",
    ],
)
def test_sheets_as_people_keep_them(nodes, text):
    assert nodes(text) == {"n1": {"mac": A, "rack": "r1"}}


def test_other_columns_are_attributes(nodes):
    text = 'Name,Hostname,BMC MAC,Serial No.,GPU,Größe\nBig box,n[1-2],x,007,TRUE,"a\nb"'
    values = {"name": "Big box", "bmc_mac": "x", "serial_no": "007", "gpu": "true", "grosse": "a b"}
    assert nodes(text) == {"n1": values, "n2": values}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"Rechner,MAC\nn1,{A}", "1: no column holds the nodes' names"),
        ("name,Rack,rack\nn1,a,b", "1: two columns are headed 'rack'"),
        (f"name,mac\n,{A}", "2: the name is missing"),
        ("name,note\nn1,top, left", "2: there are more cells than the header's 2"),
        ('name,note\nn1,"open\nn2,x\n', "2: check the quotation marks"),
        ('name,note,mac\nn1,"a\nb",\nn2,,2.00E+10', "4: '2.00E+10' is not a MAC"),
        (f"name,mac\nn1 {A}", f"2: 'n1 {A}' is not a name"),
    ],
)
def test_mistakes_are_named(problems, text, message):
    (problem,) = problems(text)
    assert problem.startswith(f"f line {message}")


keys = st.sampled_from(["rack", "Rack", "name", "ip", "hostname", "a.b-", "password", "7"])
texts = st.text("=+-@'\";, #\\{|a1é\xa0", max_size=6) | st.sampled_from(
    ["TRUE", "true", "n/a", "ipmi://a:b@c", "e\u0301", '" ,', 'node "a" "b"', "x;host a {"]
)
wiring = st.sampled_from([{}, {"mac": A, "address": "fd00::1"}, {"address": "none"}])


@st.composite
def racks(draw):
    names = draw(st.lists(st.sampled_from(["n1", "007", "name", "Total", "TRUE"]), unique=True))
    entries = [Entry(name, draw(st.dictionaries(keys, texts))) for name in names or ["n1"]]
    entries[0].values.update(draw(wiring))
    return entries


@pytest.mark.real
@settings(max_examples=500)
@given(racks())
def test_an_export_reads_back_the_same(read, entries):
    assert list(read(spreadsheet.write(entries)).entries.values()) == entries


@given(racks(), st.sampled_from(",;"))
def test_no_exported_cell_is_a_formula(entries, delimiter):
    for row in csv.reader(io.StringIO(spreadsheet.write(entries)), delimiter=delimiter):
        assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in row)


def test_a_plain_export_is_plain():
    entries = [Entry("n1", {"rack": "r1", "mac": A}), Entry("n2", {"note": "=1+1"})]
    assert spreadsheet.write(entries).splitlines() == [
        "name,mac,address,note,rack",
        f"n1,{A},,,r1",
        "n2,,,'=1+1,",
    ]
