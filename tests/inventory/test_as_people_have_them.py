"""Files that were not written for us."""

import pytest

from cobaltlike.faults import Fault

A, B = "02:00:00:00:00:0a", "02:00:00:00:00:0b"


@pytest.mark.parametrize(
    "text",
    [
        f"left:\n  hosts:\n    n1: {{mac: {A}}}\n    n2:\n"
        f"fast:\n  hosts:\n    n1: {{mac: {A.upper()}}}",
        f"all:\n  hosts:\n    n1: {{mac: {A}}}\n  children:\n    site:\n      children:\n"
        "        left:\n        spare: {hosts: }\n        slow: {vars: {a: b}}\n"
        "    left:\n      hosts:\n        n[1:2]:",
        f'{{"_meta": {{"hostvars": {{"n1": {{"mac": "{A}"}}}}}}, "all": {{"children": ["left"]}},'
        ' "left": {"hosts": ["n1", "n2"]}}',
        f"copy:\n  - hostname\n  - host\nnodes:\n  n1: {{mac: {A}}}\n  n2:",
        f"columns: [name, mac, ip, rack]\nnodes:\n  n1: {{mac: {A}}}\n  n2:",
        "motd: |\n" + "  name,mac\n  host x {\n" * 5 + f"nodes:\n  n1: {{mac: {A}}}\n  n2:",
        f"```csv\nname,mac\nn1,{A}\nn2,\n```\n",
        f'// Rack 1\n[{{"name": "n1", "mac": "{A}"}},\n {{"name": "n2"}}]',
        f"Site: north\nRack: 1\nRow: 2\nname,mac\nn1,{A}\nn2,",
    ],
)
def test_each_host_is_read_once_whatever_is_around_it(nodes, text):
    assert nodes(text) == {"n1": {"mac": A}, "n2": {}}


def test_groups_that_disagree_about_a_host_are_refused(problems):
    text = f"a:\n  hosts:\n    n1: {{mac: {A}}}\nb:\n  hosts:\n    n1: {{mac: {B}}}"
    assert problems(text) == [f"f line 6: n1 already has mac '{A}'"]


@pytest.mark.parametrize(
    "text",
    [
        "version: '3'\nservices:\n  web:\n    image: nginx",
        "services:\n  web:\n    image: nginx",
        "- name: Set the clock\n  hosts: all\n  tasks:\n    - command: date",
        '{"name": "my tool", "version": "1.0", "scripts": {"test": "make"}}',
        "Shopping:\n- two cables\n- a label: printer: ink",
        "#!/bin/sh\nhostname\necho 'it is up'\nls -l /tmp\n",
        "#!/bin/sh\necho done",
        "[Journal]\n# Storage=auto",
        "DEFAULT linux\nTIMEOUT 10",
        "run_dir: /run/x\nsystem:\n  callback: {address: 10.1.0.1}",
        "name,age\nAnn Lee,30\nBo Ek,31",
        "network:\n  version: 2\n  ethernets:\n    eno1:\n      addresses: [10.0.0.5/24]",
        f"network:\n  ethernets:\n    lan:\n      match: {{macaddress: '{A}'}}\n      dhcp4: true",
        f"version: 2\nethernets:\n  eth0:\n    match: {{macaddress: '{A}'}}",
        f"eth0: {{mac: '{A}'}}\neth1: {{mac: '{B}'}}",
        "server: {address: 10.0.0.1, port: 80}\ncache: {address: 10.0.0.2, port: 6379}",
        "#cloud-config\nntp:\n  servers: [0.pool.example.org, 1.pool.example.org]",
        "apiVersion: v1\nspec:\n  hosts: [shop.example.org]",
        "- hosts: web\n  tasks:\n    - command: date",
        "libx1: name-does-not-match",
        "EA:8D:99:DD:36:AA:2D:07:1A:3C S",
        "export EDITOR=vi",
        "steps:\n  - {name: step1, run: make}\n  - {name: step2, run: make test}",
        "nodes: 2\nwalltime: 5m\nsteps:\n  - name: build\n    run: make\n  - name: measure",
        f"{A} is the card that we took out of n1.\nPlease put it back when you can.",
        f"Hello,\n\nthe new node has the MAC {A} on its first port.\nAdd this to the server:\n"
        f"dhcp-host={A},n1\nIt should then boot, if all is well.",
        f"Note: the card with {A} is broken: do not use it\nTodo: ask for a new one today",
    ],
)
def test_what_is_no_inventory_is_called_that(read, text):
    with pytest.raises(Fault, match=r"^f is no inventory"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "[web]\nn1 ansible_host=10.0.0.1\nn2 ansible_host=10.0.0.2\n\n[web:vars]\nntp=a",
        f"; The rack\nn0\n[compute]\nn[01:16]\nn17 mac={A} ansible_user=root",
        "n1 ansible_host=10.0.0.1 ansible_user=root\nn2 ansible_host=10.0.0.2 ansible_user=root",
        "[all:children]\nweb\n[web]",
    ],
)
def test_an_ansible_ini_file_is_told_how_to_become_one_that_is_read(read, text):
    with pytest.raises(Fault, match=r"^f is no inventory: it is an INI file.*ansible-inventory"):
        read(text)


@pytest.mark.parametrize(
    ("text", "format", "first"),
    [
        ("ash\nelm", "genders", "ash"),
        ("- ash\n- elm", "yaml", "ash"),
        ("name,age\nann,30\nbo,31", "csv", "ann"),
        ("name,age\nuser1,30\nuser2,31", "csv", "user1"),
        ("name,address,room\nann,Lund,12", "csv", "ann"),
        ('[{"name": "ann", "member": true}]', "yaml", "ann"),
        ("# No MIBs are loaded.\nmibs :", "yaml", "mibs"),
        ("nameserver 10.0.0.53\nsearch lab.example", "genders", "nameserver"),
        ("multi on", "genders", "multi"),
        ("255 local\n254 main", "genders", "255"),
        ("0d06fc337cee\na10dc68360f6", "genders", "0d06fc337cee"),
    ],
)
def test_what_might_be_anything_needs_its_format_given(read, nodes, text, format, first):
    message = rf"^f may be no inventory, and is ambiguous: .*'{first}'.* give --format {format}$"
    with pytest.raises(Fault, match=message):
        read(text)
    assert first in nodes(text, format)


@pytest.mark.parametrize(
    "text", ["birch-1\nbirch-2", "r1c[1-2]", "ash.lab.example\nelm.lab.example", "- n1\n- head"]
)
def test_host_names_alone_are_an_inventory(nodes, text):
    assert len(nodes(text)) == 2


@pytest.mark.parametrize(
    "text",
    [
        "ash compute\nelm login",
        "ash colour=red\nelm big,old",
        "hostname,colour\nash,red\nelm,",
        "name,rack\nash,left\nelm,",
        "name,model,serial\nash,R640,X1\nelm,,",
        "nodes: [ash, elm]",
        "Name,Serial No.\nash,123\nelm,456",
        "name,address\nash,ash-eth\nelm,elm-eth",
        "all:\n  hosts:\n    ash: {ansible_host: 10.0.0.1, port: 22}\n    elm:",
        "- {name: ash, ip: 10.0.0.1, switch: a, port: 3}\n- {name: elm}",
        "ash:\n  ip: 10.0.0.1\n  services: [nfs]\nelm:",
        "services: [nfs]\nnodes: [ash, elm]",
        f"ash: {{eno1: {{hw: {A}}}}}\nelm:",
        "ash: 10.0.0.1\nelm: 10.0.0.2",
        "- hostname: ash\n  colour: red\n- hostname: elm",
        '{"nodes": [{"name": "ash", "leaf": {"colour": "red"}}, {"name": "elm"}]}',
        "ash: {rack: left}\nelm:",
        "trees:\n  hosts:\n    ash: {colour: red}\n    elm:",
    ],
)
def test_nodes_need_neither_numbers_nor_addresses(nodes, text):
    assert list(nodes(text)) == ["ash", "elm"]


@pytest.mark.parametrize(
    "text",
    [
        f"nodes:\n  - {{name: student1, mac: '{A}'}}\n  - {{name: student2, mac: '{B}'}}",
        "all:\n  hosts:\n    br01: {ansible_host: 10.0.0.1}\n    br02: {ansible_host: 10.0.0.2}",
        "libra01: 10.0.0.1\nlibra02: 10.0.0.2",
        "liberty[01-02]",
    ],
)
def test_nodes_may_be_named_like_users_bridges_or_libraries(nodes, text):
    assert len(nodes(text)) == 2


def test_a_table_of_hosts_is_told_its_mistakes_even_if_no_row_is_sound(problems):
    assert problems("hostname,colour\n,red\n,blue")[1] == "f line 3: the name is missing"


def test_a_stray_sentence_does_not_hide_an_inventory(problems):
    (problem,) = problems(f"These are the nodes of the left rack\n{A} n1\n{B} n2")
    assert problem.startswith("f line 1: ")


@pytest.mark.parametrize(
    "text",
    [
        f"Name;Karte;Netz;iDRAC;iDRAC-Netz\nn1;{A.upper()};10.0.0.1/24;{B};10.0.1.1",
        f"name,port_a,lan,ipmi,oob,gateway,bios,serial\nn1,{A},10.0.0.1,{B},10.0.1.1,10.0.0.9,"
        "1.2.3.4,123456789012",
        f"n1: {{eno1: {{hw: {A}, inet: 10.0.0.1}}, ilo: {{hw: {B}, inet: 10.0.1.1}}}}",
        f"name,LOM 1,lan,LOM\nn1,{A},10.0.0.1,10.0.1.1",
        f"- {{name: n1, nics: [{A}], ssh_to: 10.0.0.1, pm_addr: 10.0.1.1}}",
    ],
)
def test_the_only_mac_and_address_that_are_not_the_bmcs_are_the_nodes(nodes, text):
    values = nodes(text)["n1"]
    assert (values.pop("mac"), values.pop("address")) == (A, "10.0.0.1")
    assert "10.0.1.1" in values.values() and A not in values.values()


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (f"name,left,right\nn1,{A},{B}\nn2,,02:00:00:00:00:0c", "'left', 'right'"),
        (f"n1: {{nics: [{{mac: {A}}}, {{mac: {B}}}]}}", "'nics_0_mac', 'nics_1_mac'"),
        (f"n1: {{cards: [{A}, {B}]}}", "'cards'"),
    ],
)
def test_of_several_none_is_chosen_and_they_are_named(read, text, names):
    listing = read(text)
    assert not any(entry.mac for entry in listing.entries.values())
    assert f"no MAC is chosen from {names};" in listing.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        f"name,mac,second\nn1,,{A}",
        f"name,attr:second\nn1,{A}",
        f"n1: {{attributes: {{second: {A}}}}}",
        f"n1: {{mac: tbd, second: {A}}}",
    ],
)
def test_a_mac_that_the_file_sets_apart_stays_an_attribute(nodes, text):
    assert nodes(text) == {"n1": {"second": A}}


def test_an_address_that_nodes_share_is_not_theirs(nodes):
    assert nodes("name,nfs\nn1,10.0.0.9\nn2,10.0.0.9")["n1"] == {"nfs": "10.0.0.9"}


def test_a_slip_in_a_column_that_was_found_by_its_values_is_reported(problems):
    assert problems(f"name,card\nn1,{A}\nn2,02:00")[0].startswith("f line 3: '02:00' is not a MAC")


def test_a_table_as_excel_saves_it_on_windows(nodes):
    text = f"Name;MAC;Stellplatz\r\nn1;{A};Süd €2\r\n"
    assert nodes(text.encode("cp1252")) == {"n1": {"mac": A, "stellplatz": "Süd €2"}}
