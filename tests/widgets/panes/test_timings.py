"""The labels of the Timings table."""

import random

from workbench_widgets.panes.timings import differences


def test_two_schedules_that_differ_never_have_one_label():
    rng = random.Random(0)
    for _ in range(200):
        schedules = {key: [step for step in "abcde" if rng.random() < 0.6] for key in range(3)}
        labels = differences(schedules)
        for key, label in labels.items():
            said = [part for part in label.split("; ") if part]
            fits = [
                steps
                for steps in schedules.values()
                if all((part[-1] in steps) != part.startswith("without") for part in said)
            ]
            assert fits
            assert all(steps == schedules[key] for steps in fits)
