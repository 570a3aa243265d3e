"""Times several schedules in turns, and tells a difference between them from noise."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence

from workbench.backends.runtime.cancel import raise_if_cancelled

_FALSE_ALARMS = 0.01  # the chance that a table of equal schedules calls any of them slower
_SMALLEST_RATIO = 1.02  # where the arrays happen to lie in memory moves a time by as much
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 200
_HOPELESS_RUNS, _HOPELESS_RATIO = 3, 3.0


def take_turns(
    timers: Sequence[Callable[[], float]],
    seconds_each: float,
    now: Callable[[], float] = time.perf_counter,
    fewest: int | None = None,
) -> list[list[float]]:
    """The seconds of each timer in each round, after one round that does not count.

    Rounds spread the machine's drift over all, and a new order in each leaves none a better place.
    One that is hopelessly slow leaves early, once it has had its share of the time.
    """
    samples: list[list[float]] = [[] for _ in timers]
    playing, rng = list(range(len(timers))), random.Random(0)
    for timer in timers:
        raise_if_cancelled()
        timer()
    deadline, fewest = now() + seconds_each * len(timers), fewest or _rounds_to_decide(len(timers))
    for round_ in range(_MOST_ROUNDS):
        if not playing or (round_ >= fewest and now() > deadline):
            break
        for place in rng.sample(playing, len(playing)):
            raise_if_cancelled()
            samples[place].append(timers[place]())
        if spent := [place for place in playing if sum(samples[place]) > seconds_each]:
            best = min(samples, key=statistics.median)
            playing = [p for p in playing if p not in spent or not _is_hopeless(samples[p], best)]
    return samples


def verdicts(samples: Sequence[Sequence[float]]) -> list[str]:
    """Each is "slower" than the one of least median, or "within noise" of it. A clear winner is "fastest".

    >>> verdicts([[1.0] * 12, [2.0] * 12]), verdicts([[1.0, 2.0] * 6, [2.0, 1.0] * 6])
    (['fastest', 'slower'], ['within noise', 'within noise'])
    """
    best = min(samples, key=statistics.median)
    is_slower = [_is_slower(own, best, _level(len(samples))) for own in samples]
    rest = "fastest" if is_slower.count(False) == 1 else "within noise"
    return ["slower" if slower else rest for slower in is_slower]


def _is_slower(own: Sequence[float], best: Sequence[float], level: float) -> bool:
    """A sign test on the rounds. It assumes nothing of the noise's shape, and an outlier is just one vote."""
    if len(own) < len(best) and _is_hopeless(own, best):
        return True
    losses = [mine > _SMALLEST_RATIO * theirs for mine, theirs in zip(own, best, strict=False)]
    return _chance_of_losing(sum(losses), len(losses)) <= level


def _chance_of_losing(losses: int, rounds: int) -> float:
    """At least so often, against an equal."""
    return sum(math.comb(rounds, count) for count in range(losses, rounds + 1)) / (1 << rounds)


def _is_hopeless(own: Sequence[float], best: Sequence[float]) -> bool:
    return len(own) >= _HOPELESS_RUNS and min(own) > _HOPELESS_RATIO * statistics.median(best)


def _level(count: int) -> float:
    """The best is chosen after the fact, so every ordered pair counts as a test (Bonferroni)."""
    return _FALSE_ALARMS / max(count * (count - 1), 1)


def _rounds_to_decide(count: int) -> int:
    """With fewer, one disturbed round would put any difference within the noise."""
    rounds = _FEWEST_ROUNDS
    while count > 1 and _chance_of_losing(rounds - 1, rounds) > _level(count):
        rounds += 1
    return rounds
