import pytest
from hypothesis import Phase, given, note, settings


@pytest.fixture(
    params=[pytest.param(1, id="quick"), pytest.param(25, id="long", marks=pytest.mark.slow)]
)
def effort(request):
    return request.param


@pytest.fixture
def fuzz(effort):
    """Runs a check on inputs from a strategy, which are the same in every run."""

    def run(strategy, check, examples=60):
        @settings(max_examples=examples * effort, phases=[Phase.generate])
        @given(strategy)
        def on_each(value):
            note(f"{value!r:.3000}")
            check(value)

        on_each()

    return run
