import pytest

from cobaltlike.faults import Fault

A = "12:34:56:10:20:30"  # YAML itself takes this for a number.


@pytest.mark.parametrize(
    "text",
    [
        f"- name: n1\n  mac: {A}\n- n2",
        f"---\nn1:\n  MAC Address: {A}\nn2:",
        f"n1: {A}\nn2: ~",
        f"- n1:\n    hwaddr: {A}\n- n2: {{}}",
        f"version: 2\nhosts:\n  n1: {{name: n1, mac: '{A}'}}\n  n2: {{ip: null}}",
        f"all:\n  vars: {{a: b}}\n  children:\n    big:\n      hosts:\n        n1:\n"
        f"          mac: {A}\n        n[2:2]:",
        f"rack1:\n- hostname: n1\n  interfaces:\n  - mac: {A}\nrack2:\n- hostname: n2",
        f"- name: rack1\n  nodes:\n  - name: n1\n    mac:\xa0{A}\n  - name: n2",
        f'{{\n\t"nodes": [\n\t\t{{"name":"n1","mac":"{A}"}},\n\t\t{{"name":"n2"}}\n\t]\n}}',
    ],
)
def test_lists_mappings_and_groups(nodes, text):
    assert nodes(text) == {"n1": {"mac": A}, "n2": {}}


def test_values_are_kept_as_written_and_flattened(nodes):
    text = r"""
a: &a {slot: 010, gpu: True}
b: &b {slot: 2, country: no}
nodes:
  - <<: [*a, *b]
    name: 007
    bmc: {ip: 10.0.1.1}
    tags: [x, y]
    nics: [{mac: p}, {mac: q}]
    attributes: {Face: "\U0001F600"}
"""
    assert nodes(text)["007"] == {
        "slot": "010",
        "gpu": "true",
        "country": "no",
        "bmc_ip": "10.0.1.1",
        "tags": "x,y",
        "nics_0_mac": "p",
        "nics_1_mac": "q",
        "Face": "\U0001f600",
    }


def test_merges_of_merges_are_read_once(nodes):
    merges = "".join(f"n{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
    assert nodes("n0: &a0 {rack: r1}\n" + merges)["n60"] == {"rack": "r1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"- name: n1\n- mac: {A}\n  rack: r1", "2: this node has no 'name'"),
        ("- name: n1\n  rack: r1\n  mac: x", "3: 'x' is not a MAC"),
        ("n1:\n  rack: a\nn2:\n  rack: b\nn1:\n  rack: c", "5: .n1. is given twice"),
        (f"'{A}': n1", f"1: {A} is a MAC address"),
        ("n1: &a {b: *a}", "1: this is nested deeper than the limit of 16"),
        ("n1: &a {<<: *a}", "1: an alias refers to itself"),
    ],
)
def test_mistakes_are_named(read, text, message):
    with pytest.raises(Fault, match=f"^f line {message}"):
        read(text)
