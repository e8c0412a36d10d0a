"""Whatever the text, a parser gives a result that can be used, or a refusal in our own words."""

import gzip
import math
import re
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from hypothesis import strategies as st
from support.fuzzing import capped, files, mangled
from support.old_state import FIXTURES, meaning

from cobaltlike.agent import hints
from cobaltlike.agent.protocol import Disk
from cobaltlike.cli.jobs import qsub
from cobaltlike.cli.jobs._directives import read_directives
from cobaltlike.cli.jobs._foreign_directives import require_translated
from cobaltlike.cli.jobs.flags import roles
from cobaltlike.cli.main import run
from cobaltlike.faults import Fault
from cobaltlike.inventory.formats import FORMATS, read_file
from cobaltlike.model import arrays
from cobaltlike.model.nodes import Node
from cobaltlike.parsing import (
    addresses,
    durations,
    hostlists,
    local_time,
    sizes,
    staged_files,
    urls,
)
from cobaltlike.parsing.cron import Cron
from cobaltlike.parsing.formula import NUMBERS, TEXTS, Formula
from cobaltlike.parsing.public_keys import PublicKey
from cobaltlike.parsing.where import parse_where
from cobaltlike.planner import explain
from cobaltlike.planner.machine import Machine
from cobaltlike.sweep._combinations import plans_of
from cobaltlike.sweep._file import SweepFile
from cobaltlike.sweep._inputs import Inputs
from cobaltlike.system.networks.ports import parse_ports

pytestmark = pytest.mark.timeout(1800)

ROOT = Path(__file__).parents[2]
NOW, ZONE = 1_800_000_000, ZoneInfo("Europe/Stockholm")
PYTHONS_WORDS = re.compile(
    "invalid literal|set_int_max_str_digits|codec can't|could not convert|embedded null|unpack"
)


@contextmanager
def refusing_by(kind):
    with capped():
        try:
            yield
        except kind as refusal:
            assert str(refusal) and not PYTHONS_WORDS.search(str(refusal))


def moment(text):
    for parse in (local_time.parse_past_moment, local_time.parse_moment):
        assert local_time.as_moment(parse(text, NOW, ZONE), NOW)


def duration(text):
    assert 0 <= durations.parse_duration(text) <= durations.MAX_S


def hosts(text):
    assert len(hostlists.expand(text)) <= hostlists.MAX_HOSTS


def cron(text):
    assert (Cron(text).next(NOW) or NOW) >= NOW


def formula(text):
    values = dict.fromkeys(NUMBERS, 2.0) | dict.fromkeys(TEXTS, "a")
    assert math.isfinite(Formula(text).score(values))


def where(text):
    node = Node("n1", {"memory": "64G", "cpu": "Xeon(R) Gold", "cores": 8, "bios_version": "2.1"})
    complaint = explain.why_too_few(Machine([node]), {}, text, 1)
    assert parse_where(text).matches(node.name, node.attributes) == (not complaint)
    explain.check_where(Machine([node]), text)


def key(text):
    parsed = PublicKey.parse(text)
    assert parsed.line.isprintable() and PublicKey.parse(parsed.line).blob == parsed.blob


def disk_hint(text):
    hints.matches(text, Disk("sda", 2**40, serial="S" * 60))


def size(text):
    assert sizes.as_size(sizes.parse_size(text))


WORDS = {
    key: ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAABGtleXM= ada@lab"],
    disk_hint: ["serial=S3*[0-9], size>=200G", "rotational != yes"],
    size: ["512", " 1.5 TiB "],
    roles.role: ["server:1"],
    parse_ports: ["52:54:00:00:01:01=sw1:Gi1/0/1, 52:54:00:00:01:02=sw1:2"],
    where: [
        "memory>=64 GiB and cpu in (xeon, 'a b') and name != n[01-07]",
        'not (cores<8.5 or cpu not contains "gold") or bios_version>=2.10 and pool==default',
    ],
    duration: ["90", "1h30m", "1:02:03:04", ".5 d"],
    moment: ["now+2h", "14:30", "2027-03-28 02:30", "2027_03_01-14:30", "2027-03-01T14:30+01:00"],
    hosts: ["n[01-03,07]", "r[1-2]n[1-9/2],a b", "n[1-9]!n3&n[2-5]^m[1-2]"],
    cron: ["* 0-6,20-23 * * 1-5", "*/5 0 29 2 7"],
    formula: [
        "queued_time / wall_time ** 2 + 10 * (project in ('a', 'b'))",
        "max(1, math.log(size)) if 0 < score < 9 and not jobid % 2 else -1",
    ],
    arrays.parse_array: ["1-100%4", "0-90:10,5"],
    arrays.job_names: ["1000:1001[]"],
    addresses.parse_mac: ["aa:bb:cc:00:11:22", "aabb.cc00.1122"],
    addresses.parse_host: ["192.0.2.1", "::ffff:192.0.2.1", "n1.example.org"],
    urls.split_url: ["https://[::1]:8256/RPC2", "https://head"],
    local_time.zone_named: ["Europe/Stockholm"],
}


@pytest.mark.parametrize("parse", WORDS, ids=lambda parse: parse.__name__)
def test_words(fuzz, parse):
    def check(text):
        with refusing_by(ValueError):
            parse(text)

    fuzz(mangled(WORDS[parse]), check)


@pytest.mark.parametrize(("parse", "start"), [(size, "1"), (disk_hint, "size>1")])
def test_a_long_run_of_spaces(parse, start):
    with capped(), pytest.raises(ValueError, match="is not a size"):
        parse(start + " " * 100_000 + "x")


@pytest.mark.filterwarnings("error")
def test_formulas_that_are_nested(fuzz):
    shells = ["-({})", "0<({})<9", "2**({})", "exp({})", "({})[0]", "{}+1", "{}.a", "1if {} else 1"]

    def check(layers):
        text = "size"
        for shell, times in layers:
            for _ in range(times):
                text = shell.format(text)
        with refusing_by(ValueError):
            formula(text)

    layers = st.tuples(st.sampled_from(shells), st.sampled_from([1, 2, 45, 190, 490]))
    fuzz(st.lists(layers, max_size=3), check)


@pytest.fixture
def fuzz_file(fuzz, tmp_path):
    def run(contents, read, name="input"):
        def check(data):
            (path := tmp_path / name).write_bytes(data)
            with refusing_by(Fault):
                read(path)

        fuzz(contents, check)

    return run


def test_directives(fuzz_file):
    script = (
        "#!/bin/sh\n#COBALT -n 2 -t 00:60:00 -q 'a b' --attrs=a=1,2:b --env A=1:B=\\: # why\n\n"
        "#COBALT --begin now+1h --role a:1 --where 'cores>8' --network x,y --put 'a* > b'\n"
        '#COBALT -O "$jobid" --array 1-9%2 --dependencies 1000:1001[] --umask 022 -M a@b\n'
        "#COBALT --cwd /tmp --user_list a:b --proccount 4 -k x --mode script\ntrue\n#COBALT -h\n"
    )

    def read(path):
        read_directives(str(path))
        parser, arguments = qsub._parser("qsub"), ["-n1", "-t5", str(path)]
        try:
            options = qsub._with_directives(
                parser, str(path), arguments, parser.parse_args(arguments)
            )
        except SystemExit as ending:  # As after --help.
            assert ending.code in (0, 2)
        else:
            assert qsub._spec(options, str(path), [])["command"] == str(path)

    fuzz_file(files([script], ["\n#COBALT ", " -t", " --env ", " --attrs ", " a"]), read)


def test_directives_of_other_schedulers(fuzz_file):
    scripts = [
        "#!/bin/sh\n#SBATCH -N 2 --time=1-02:30 -J 'a b'\n#SBATCH -a 1-9\ntrue\n",
        "#PBS -l nodes=2,walltime=1:30 -q a\n",
        "#OAR -l host=2,walltime=1:30 --project a\n",
    ]
    options = SimpleNamespace(nodecount=None, roles=None, time=None)
    fuzz_file(files(scripts), lambda path: require_translated(str(path), options))


def test_staged_files(fuzz):
    def check(text):
        with refusing_by(Fault):
            source, target = staged_files.source_and_target(text)
            assert staged_files.as_folder(staged_files.folder_and_name(target)[0])
            assert staged_files.matching(staged_files.split(source)[1])

    fuzz(mangled(["data/*.csv > ~/in/", "/a/[b-c]/.* > b"]), check)


@pytest.mark.parametrize(
    "sample", sorted(ROOT.glob("tests/inventory/samples/*")), ids=lambda path: path.name
)
def test_inventories(fuzz_file, sample):
    def read(path):
        format, listing = read_file(path)
        assert format in FORMATS and listing.entries

    fuzz_file(files([sample.read_text()]), read)


@pytest.mark.parametrize("format", FORMATS)
def test_inventories_in_another_format_than_the_one_named(fuzz_file, format):
    samples = [path.read_text() for path in sorted(ROOT.glob("tests/inventory/samples/*"))]
    fuzz_file(files(samples), lambda path: read_file(path, format))


def test_swf(fuzz, tmp_path, capsys):
    log = "; MaxProcs: 8\n" + "".join(
        f"{n} {n * 10} 5 100 {n} -1 -1 {n} 200 -1 1 {n} 1 {n} -1 -1 -1 -1\n" for n in (1, 4, 8)
    )

    def check(data):
        (path := tmp_path / "log.swf").write_bytes(data)
        with capped():
            status = run("simulate", "simulate", [str(path)])
        complaint = capsys.readouterr().err
        assert status == 0 or (complaint and not PYTHONS_WORDS.search(complaint))

    plain = files([log], ["9" * 14, "e-320", "e14", "0.001"])
    packed = st.builds(lambda data, end: gzip.compress(data, mtime=0)[:end], plain, st.integers(2))
    fuzz(plain | plain | packed, check)


def test_settings_with_every_driver(fuzz_file, tmp_path):
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets/example").write_text("not-a-secret")
    text = (FIXTURES / "cobaltlike.yaml").read_text().partition("\nrun_dir")[2]
    common, *system = re.split(r"(?m)^system:\n|^(?=  (?:boot|power|pools|providers):)", text)
    parts = [f"run_dir{common}", *(f"system:\n{part}" for part in system)]
    for part in parts:
        (tmp_path / "input").write_text(part)
        assert meaning(tmp_path / "input")
    fuzz_file(files(parts), meaning)


def test_sweep_files(fuzz_file):
    sweep = (
        "name: a\nparameters: {size: [1, 2], cluster: ALL}\nattrs: {cluster: '{cluster}'}\n"
        "nodes: '{size}'\nwalltime: 1h\nresults: r/{cluster}/{size}\nretries: 1\ngather: [a.csv]\n"
        "steps:\n- {name: b, run: make, put: [input], get: [x*], processes: 2}\n"
        "- {name: c, run: ./x $size, needs: [b], get: [a.csv]}\nmax_running_per: {cluster: 1}\n"
    )

    def read(path):
        file = SweepFile(path)
        assert plans_of(file, lambda queue: {"cluster": ["e", "w"]}, Inputs(file.folder))

    fuzz_file(files([sweep], ["{size}", "{{"]), read)
