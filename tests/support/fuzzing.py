"""Awkward inputs, and the cap under which they are tried."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path
from random import Random

from hypothesis import strategies as st

CPU_S = 5  # Not the time on the wall, which a busy machine stretches.
MEMORY = 2**29

SPLINTERS = [
    *"\n\r\t\0\x1b\x85\xa0\u2028\ufeff\ud800 ,;:=#'\"\\[]{}()<>*&!^%|?@/.+-_~$0 1é²٣İ😀",
    *("-1", "00", "1e999", "nan", "inf", "1_000_000_000", "9" * 18, "9" * 30, "9" * 5000, ".."),
    *("[1-9]", "[1-300]", "[1-99999]", "\n  ", "\n- ", ": ", "&a ", "*a", "<<: ", "!!", "? "),
    *(r'"\ud800"', r'"\0"', r'"\UFFFFFFFF"', "null", "\n---\n", "%YAML 9", "&#0;", "<![CDATA["),
]
_TIMES = [1] * 30 + [2, 2, 3, 40, 40, 300, 3000, 30000]
_LONGEST = 100_000

VALUES = [
    *(None, True, False, 0, 1, -1, 2**31 - 1, 2**31, 2**63 - 1, -(2**63)),
    *(0.5, -0.0, 1e-9, 5e-324, 3.1e10, 1e18, 1e308, -1e308),
    *("", " ", "*", "0", "-1", "1e99", "nan", "3650d", "²", "é😀", "a\nb", "a:b", ":", "../x", "/"),
    *("{0}%s$jobid", "9" * 128, "9" * 4096, "9" * 5000, "x" * 70_000, "n[1-99999]", "n1", "n2"),
    *([], [""], [None], [[]], ["n2", "n2"], ["9" * 5000], [{}], {}, {"": ""}, {"a": {"b": []}}),
    {f"k{number}": "*" for number in range(200)},
]


def mangle(random, samples, words=()):
    """A sample with pieces cut out, repeated or put in."""
    text = random.choice(samples)
    for _ in range(random.choice([1, 1, 2, 4])):
        start = random.randint(0, len(text))
        end = start + random.choice([0, 0, 0, 1, 1, 2, 5, 20, _LONGEST])
        piece = random.choice(
            [text[start:end], *random.choices(SPLINTERS, k=3), *random.sample(words, bool(words))]
        )
        times = min(random.choice(_TIMES), _LONGEST // (len(piece) + 1) + 1)
        text = text[:start] + piece * times + text[end:]
    return text


def damage(random, data, places=()):
    """Binary data with awkward numbers written over it, at `places` if there are any."""
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 4])):
        width = random.choice([1, 1, 2, 4, 4, 8])
        start = random.choice(places or range(len(data))) // width * width
        order, bits = random.choice(["little", "big"]), 8 * width
        old = int.from_bytes(data[start : start + width], order)
        near = [old + 1, old - 1, 2 * old, old ^ 1 << random.randrange(bits)]
        new = random.choice([0, 1, -1, 1 << bits - 1, random.getrandbits(bits), *near])
        data[start : start + width] = (new % (1 << bits)).to_bytes(width, order)
    return bytes(data)


def spoil(random, value):
    """A JSON value with one part replaced, mostly by another of its own type."""
    if isinstance(value, dict | list) and value and random.random() < 0.9:
        key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value = value.copy()
        value[key] = spoil(random, value[key])
        return value
    if isinstance(value, str) and random.random() < 0.6:
        return mangle(random, [value])
    alike = [each for each in VALUES if type(each) is type(value)]
    return random.choice(random.choice([alike, alike, VALUES]))


def made_by(make, *arguments):
    """Only the seed is drawn: hypothesis would take far longer over each choice than a parser."""
    return st.integers(0, 2**64).map(lambda seed: make(Random(seed), *arguments))


def mangled(samples, words=()):
    return made_by(mangle, samples, words)


def files(samples, words=()):
    def save(random):
        encoding = random.choice(["utf-8"] * 10 + ["utf-16", "utf-8-sig", "latin-1"])
        errors = "replace" if encoding == "latin-1" else "surrogatepass"
        return mangle(random, samples, words).encode(encoding, errors)

    return made_by(save)


class _TimeIsUp(BaseException):
    pass


@contextmanager
def capped(cpu_s=CPU_S):
    """Fails what takes more time or memory than this, even if it swallows the interruption."""
    alarms = []

    def interrupt(number, frame):
        alarms.append(number)
        raise _TimeIsUp

    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    usual, hard = resource.getrlimit(resource.RLIMIT_AS)
    handler = signal.signal(signal.SIGPROF, interrupt)
    resource.setrlimit(resource.RLIMIT_AS, (used + MEMORY, hard))
    signal.setitimer(signal.ITIMER_PROF, cpu_s, 1)
    try:
        yield
    except _TimeIsUp as interruption:
        raise AssertionError(f"it took more than {cpu_s} s") from interruption
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, (usual, hard))
    assert not alarms, f"it took more than {cpu_s} s"
