from hypothesis import given
from hypothesis import strategies as st

from cobaltlike.scheduler.paged import PagedDict

keys = st.sampled_from([0, 1, 1023, 1024, 1025, 5000, 10**9])
changes = st.tuples(st.integers(0, 9), keys, st.sampled_from([None, "a", "b", "copy"]))


@given(st.lists(changes, max_size=40))
def test_it_and_its_copies_behave_as_dicts_do(changes):
    pairs = [(PagedDict(), {})]
    for which, key, value in changes:
        paged, plain = pairs[which % len(pairs)]
        if value == "copy":
            pairs.append((paged.copy(), plain.copy()))
        else:
            paged.put(key, value)
            plain.update({key: value}) if value else plain.pop(key, None)
    for paged, plain in pairs:
        assert (list(paged.items()), len(paged)) == (sorted(plain.items()), len(plain))
        assert (paged.as_dict(), paged.distinct()) == (plain, set(plain.values()))
        assert paged.among({1, 5000}) == [plain[key] for key in (1, 5000) if key in plain]
