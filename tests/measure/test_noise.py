"""The statistics and the search, on a clock that the tests move themselves."""

import math
import random
from types import SimpleNamespace

import pytest

from workbench.measure.noise import take_turns, verdicts
from workbench.measure.timings import Candidate, race, time_candidates
from workbench.measure.tune import Search, Trial


class Machine:
    """Each run takes its true time, times the machine's drift and some noise. A few are disturbed."""

    def __init__(self, seed=0, noise=0.0, drift=0.0):
        self.time, self.log = 0.0, []
        self._rng, self._noise, self._drift = random.Random(seed), noise, drift

    def now(self):
        return self.time

    def timer(self, seconds, name=None, cold=0.0):
        def run():
            taken = seconds * (1 + self._drift * self.time) * self._rng.lognormvariate(0, self._noise)
            taken *= 10 if self._noise and self._rng.random() < 0.03 else 1
            taken += 0 if name in self.log else cold
            self.time += taken
            self.log.append(name)
            return taken

        return run

    def judge(self, *seconds, each=0.3):
        return verdicts(take_turns([self.timer(s) for s in seconds], each, self.now))

    def candidate(self, name, seconds, problem=""):
        return Candidate(name, runner=SimpleNamespace(seconds=self.timer(seconds)), problem=problem)


def test_the_warm_up_is_left_out_and_each_round_has_every_candidate_in_a_new_order():
    machine = Machine()
    samples = take_turns([machine.timer(0.01, name, cold=5) for name in "abc"], 0.3, machine.now)
    assert {seconds for own in samples for seconds in own} == {0.01}
    rounds = [tuple(machine.log[start : start + 3]) for start in range(0, len(machine.log), 3)]
    assert all(sorted(names) == list("abc") for names in rounds)
    assert len(set(rounds)) == 6
    assert machine.time - 15 == pytest.approx(0.9, abs=0.07)


@pytest.mark.parametrize("count", [2, 8])
def test_equal_schedules_are_rarely_told_apart_even_as_the_machine_slows(count):
    tables = [Machine(seed, noise=0.3, drift=2).judge(*[0.01] * count) for seed in range(300)]
    assert sum(table != ["within noise"] * count for table in tables) <= 3


def test_a_real_difference_is_found_under_noise_outliers_and_drift():
    tables = [Machine(seed, noise=0.1, drift=1).judge(0.0012, 0.001) for seed in range(50)]
    assert tables == [["slower", "fastest"]] * 50


def test_no_winner_is_named_while_another_is_within_noise_of_it():
    assert Machine().judge(0.0101, 0.01, 0.02) == ["within noise", "within noise", "slower"]


def test_slow_kernels_still_get_enough_rounds_to_be_told_apart():
    assert Machine().judge(2, 2.4, 2.8, 3.2) == ["fastest", "slower", "slower", "slower"]


def test_one_disturbed_round_does_not_hide_a_difference():
    machine, times = Machine(), iter([1, 1, 1, 9])
    samples = take_turns([lambda: next(times, 1), machine.timer(2)], 0.3, machine.now)
    assert verdicts(samples) == ["fastest", "slower"]


def test_a_hopeless_schedule_leaves_early():
    machine = Machine()
    samples = take_turns([machine.timer(0.001), machine.timer(20)], 0.3, machine.now)
    assert len(samples[1]) == 3 < len(samples[0])
    assert verdicts(samples) == ["fastest", "slower"]


def test_a_wrong_schedule_is_timed_but_never_the_best():
    machine = Machine()
    field = [
        machine.candidate("wrong", 0.001, "off"),
        machine.candidate("a", 0.004),
        machine.candidate("b", 0.008),
    ]
    race(field, 0.1, machine.now)
    assert [c.facts.get("verdict") for c in field] == [None, "fastest", "slower"]
    assert field[2].facts["vs_best"] == pytest.approx(2)
    assert set(field[0].seconds) == {0.001}


def test_a_failure_while_timing_spoils_only_its_own_row():
    runs = iter([0.001] * 4)
    failing = Candidate("failing", runner=SimpleNamespace(seconds=lambda: next(runs, None) or [][0]))
    failed, fine = time_candidates([failing, Machine().candidate("fine", 0.001)], "cpu")
    assert (failed["correct"], failed["problem"]) == (False, "IndexError: list index out of range")
    assert failing.seconds == []
    assert fine["correct"]


def searched(machine, cost, seconds, wrong=()):
    """Over two knobs of 0 to 8, from (1, 1). Each trial takes 0.1 s to compile."""

    def attempt(choice):
        machine.time += 0.1
        x, y = choice
        near = [
            (a, b) for a, b in [(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)] if 0 <= a < 9 and 0 <= b < 9
        ]
        return Trial(choice, machine.candidate(str(choice), cost(x, y), "off" * (choice in wrong)), near)

    search = Search(attempt((1, 1)), attempt, seconds, machine.now)
    search.climb(lambda: None)
    return search, search.final()


def bowl(x, y):
    return 0.001 * math.exp(0.15 * (abs(x - 5) + abs(y - 4)))


@pytest.mark.parametrize("seed", range(5))
def test_the_search_climbs_to_the_best_within_its_time_under_noise_and_drift(seed):
    machine = Machine(seed, noise=0.05, drift=0.1)
    search, winner = searched(machine, bowl, 8)
    assert winner.choice == (5, 4)
    assert machine.time < 8.2
    assert len({trial.choice for trial in search.trials}) == len(search.trials) < 81


def test_noise_does_not_unseat_the_first_schedule():
    winners = [searched(Machine(seed, noise=0.3), lambda x, y: 0.002, 3)[1].choice for seed in range(20)]
    assert winners == [(1, 1)] * 20


def test_a_wrong_trial_never_wins_even_if_it_is_the_first():
    _, winner = searched(Machine(), bowl, 8, wrong=[(5, 4), (1, 1)])
    assert bowl(*winner.choice) == pytest.approx(bowl(5, 5))
    assert searched(Machine(), bowl, 0, wrong=[(1, 1)])[1] is None
