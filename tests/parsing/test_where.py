"""The expressions of --where."""

import pytest

from cobaltlike.parsing.where import parse_where

XEON = "Intel(R) Xeon(R) Gold 6130 CPU @ 2.10GHz"
NODES = {
    "n01": {"memory": "64G", "cpu": XEON, "cores": 8, "ib": True, "bios_version": "2.9"},
    "n02": {"memory": 64, "cpu": "xeon", "cores": "16", "ib": False, "bios_version": "2.10.0"},
    "n03": {"memory": "1 TiB", "cpu": "epyc", "cores": 128, "pool": "big", "disk": "2T"},
    "n04": {"memory": "32GB", "ghz": 2.1, "rack": "01", "disk": 500},
    "n05": {"memory": 65536, "cores": "many"},
    "n06": {},
}


def chosen(text):
    where = parse_where(text)
    return "".join(name[-1] for name, has in NODES.items() if where.matches(name, has))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" ", "123456"),
        ("memory>=64G and cpu in (xeon, epyc) and name != n03", "2"),
        ("memory>=64G", "123"),
        ("memory >= 64 GiB", "123"),
        ("memory=65536M", "12"),
        ("memory>=64", "1235"),
        ("memory > 0.5t", "3"),
        ("memory>=64000", "5"),
        ("memory>0", "12345"),
        ("disk>=1", "4"),
        ("disk>=1G", "3"),
        ("cores>9", "23"),
        ("cores == 16.0", "2"),
        ("cores in [8-16]", "12"),
        ("ghz=2.10", "4"),
        ("rack=1", "4"),
        ("rack='1'", ""),
        ("bios_version>=2.10", "2"),
        ("bios_version=2.1", ""),
        ("ib=true", "1"),
        ("ib=False", "2"),
        ("cpu=Xeon", ""),
        ("cpu contains XEON", "12"),
        ("cpu contains ('gold 6130', epyc)", "13"),
        ("cpu not contains xeon", "3456"),
        (f'cpu="{XEON}"', "1"),
        (f"cpu = \u201c{XEON}\u201d", "1"),
        ("\u2018cores\u00a0\u2265 16\u2019", "23"),
        ("name in n[01-03,06]", "1236"),
        ("name not in (n[01-02], n06)", "345"),
        ("name in n01,n04", "14"),
        ("name != n[02-06]", "1"),
        ("cpu=epyc or cores=8 and ib=false", "3"),
        ("(cpu=epyc OR cores=8) AND\nNOT name=n03", "1"),
        ("not not cores=8", "1"),
        ("pool=default", "12456"),
        ("pool!=default", "3"),
        ("cpu='and'", ""),
    ],
)
def test_chooses(text, expected):
    assert chosen(text) == expected


def test_node_without_the_key_meets_only_negations():
    assert not set(chosen("cores<1000")) & set("46")
    assert set(chosen("cores!=8")) & set(chosen("not cores>8")) >= set("46")


@pytest.mark.parametrize("text", ["memory>=64G", "memory=64G", "cores>4", "(cores>4 or ib=true)"])
def test_value_that_cannot_be_compared_matches_neither_way(text):
    assert "5" not in chosen(text) + chosen(f"not {text}") + chosen(f"not not {text}")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("memory>=", "at its end: expected a value"),
        ("gpu", "expected a comparison; write, for example, gpu=true"),
        ("a=1 && b=2", "at character 5: expected 'and' or 'or', not '&&'; write 'and'"),
        ("a=1,b=2", "write 'and'"),
        ("a=1:b=2", "expected 'and' or 'or', not '='"),
        ("a=>1", "write '>='"),
        ("cpu like xeon", "write 'contains'"),
        ("cpu=*Xeon*", "no wildcards"),
        ("cpu=Xeon Gold", "put a value with spaces in quotes"),
        ("cpu='Xeon", 'at character 5: "\'" has no partner'),
        ("cpu in [xeon, epyc]", "a list goes in round brackets"),
        ("cpu in ()", "expected a value"),
        ("(a=1", "expected 'and', 'or' or ')'"),
        ("memory>lots", "> needs a number or a size, not 'lots'"),
        ("memory>nan", "needs a number"),
        ("name<n07", "names have no order"),
        ("name in n[3-1]", "runs backwards"),
        ("1<cores<4", "needs a number"),
        ("a='\x1b[2J'", "cannot be shown"),
        ("__import__('os').system('id')", "expected the name of an attribute"),
    ],
)
def test_refuses(text, complaint):
    with pytest.raises(ValueError) as refusal:
        parse_where(text)
    assert complaint in str(refusal.value)
    assert str(refusal.value).isprintable()
