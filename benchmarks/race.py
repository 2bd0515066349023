"""Times the engines on one workload, in interleaved rounds."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks import engines
from benchmarks.workload import LOSSY_PEERS, Program, Workload
from benchmarks.workloads import WORKLOADS

TURN_SECONDS = 0.05
HOPELESS = 3  # A peer's setting that is this many times slower than the fastest peer is timed for two rounds only.


@dataclass
class Entrant:
    engine: str
    setting: str
    runner: engines.Runner
    error: float
    turns: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return statistics.median(self.turns)


def wait_until_idle() -> None:
    """Thread pools spin for a while after a call, which would take a core from the next engine."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def turn(call: Callable[[], object]) -> float:
    """The median time of a call, once the other engines are quiet and this one's threads and caches are warm."""
    wait_until_idle()
    start = time.perf_counter()
    call()
    first = time.perf_counter() - start
    if first > 2 * TURN_SECONDS:
        return first
    times = []
    while len(times) < 3 or time.perf_counter() - start < TURN_SECONDS:
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
    return statistics.median(times)


def settings(workload: Workload, program: Program, names: tuple[str, ...]):
    if "stepwell" in names:
        yield "stepwell", "default", lambda: engines.stepwell_runner(program)
        if workload.large and engines.THREADS > 1:
            yield "stepwell-1", "one thread", lambda: engines.stepwell_runner(program, threads=1)
    for peer in workload.peers:
        for setting, prepare in engines.PEER_SETTINGS[peer](program) if peer in names else ():
            yield peer, setting, prepare


def race(name: str, names: tuple[str, ...], rounds: int) -> dict:
    """Each engine's best setting. A setting that fails, or gives wrong values, is listed and not timed."""
    workload = WORKLOADS[name]
    program = workload.make()
    entrants, failures = [], []
    for engine, setting, prepare in settings(workload, program, names):
        try:
            runner = prepare()
            error = program.error(runner.results(runner.call()))
        except Exception as failure:  # A peer may raise anything, and the other engines should still run.
            failures.append({"engine": engine, "setting": setting, "reason": str(failure).strip().split("\n")[0]})
            continue
        if error <= LOSSY_PEERS.get(engine, program.tolerance):
            entrants.append(Entrant(engine, setting, runner, error))
        else:
            failures.append({"engine": engine, "setting": setting, "reason": f"wrong values (error {error:.2g})"})

    peers = [entrant for entrant in entrants if entrant.engine in workload.peers]
    pace = [entrant for entrant in peers if entrant.engine not in LOSSY_PEERS] or peers
    for number in range(rounds):
        for entrant in entrants:
            if number < 2 or entrant not in peers or min(entrant.turns) < HOPELESS * min(p.seconds for p in pace):
                entrant.turns.append(turn(entrant.runner.call))

    times = {}
    for entrant in sorted(entrants if rounds else [], key=lambda entrant: -entrant.seconds):
        times[entrant.engine] = {
            "seconds": entrant.seconds,
            "range": [min(entrant.turns), max(entrant.turns)],
            "setting": entrant.setting,
            "error": entrant.error,
        }
    return {"flops": program.flops, "bytes": program.bytes, "times": times, "failures": failures}
