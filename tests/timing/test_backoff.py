from cobaltlike.timing.backoff import Backoff


def test_the_delay_doubles_up_to_the_longest_and_starts_again_after_a_success():
    backoff = Backoff(first_s=1, longest_s=5)
    assert not backoff.is_failing
    assert [backoff.failed() for _ in range(5)] == [1, 2, 4, 5, 5]
    assert backoff.is_failing
    backoff.reset()
    assert not backoff.is_failing
    assert backoff.failed() == 1


def test_without_a_longest_delay_it_is_constant():
    backoff = Backoff(first_s=2)
    assert [backoff.failed() for _ in range(3)] == [2, 2, 2]


def test_the_delay_can_follow_the_length_of_an_outage():
    backoff = Backoff(first_s=30, longest_s=900)
    assert [backoff.delay_after(seconds) for seconds in (-5, 0, 100, 5000)] == [30, 30, 100, 900]
