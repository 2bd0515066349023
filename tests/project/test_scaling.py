"""The compiler's work is linear in the length of a program. Calls are counted, as time would vary."""

import cProfile
import pstats

from benchmarks.scaling import compile_chain
from stepwell import cache


def calls(length):
    cache.recent_objects.clear()
    with cProfile.Profile() as profile:
        compile_chain(length)
    return pstats.Stats(profile).total_calls


def test_four_times_the_chain_is_at_most_four_times_the_work():
    compile_chain(10)  # Imports are not counted.
    assert calls(1600) < 4.2 * calls(400)
