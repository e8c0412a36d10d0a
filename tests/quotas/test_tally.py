"""The step function behind the quotas, against adding up at every instant."""

import math
import random

from cobaltlike.accounting.tally import Hold, Tally


def test_it_agrees_with_a_plain_sum():
    pick = random.Random(0)

    def hold():
        start = pick.randrange(20)
        return Hold(start, start + pick.randint(1, 8), pick.randint(1, 4))

    for _ in range(300):
        holds = [hold() for _ in range(pick.randrange(8))]
        tally = Tally(holds[::2])
        for one in holds[1::2]:
            tally.add(one)
        levels = [sum(h.amount for h in holds if h.start <= t < h.end) for t in range(50)]
        new, most = hold(), pick.randint(1, 6)
        length = new.end - new.start
        starts = (
            t for t in range(new.start, 40) if max(levels[t : t + length]) + new.amount <= most
        )
        assert tally.at(new.start) == levels[new.start]
        assert tally.peak(new.start, new.end) == max(levels[new.start : new.end])
        assert tally.earliest(new, most) == next(starts, math.inf)
