import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.random_fusions import Draw, verdict
from workbench.backends.cuda import toolkit


@settings(
    max_examples=100, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(st.randoms(use_true_random=False) | st.integers(0, 2**32).map(random.Random))
def test_any_schedule_is_refused_or_right(rng):
    assert verdict(Draw(rng).fusion, simulate_up_to=16 if toolkit.is_installed() else -1)


@pytest.mark.numba_cuda
def test_most_random_schedules_run_and_their_kernels_assemble():
    fusions = [Draw(random.Random(seed)).fusion for seed in range(25)]
    accepted = [fusion for fusion in fusions if verdict(fusion) == "ok"]
    assert len(accepted) > 15
    for fusion in accepted:
        assert len(fusion.kernel().resources) == len(fusion.kernel().program.kernels)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(60))
def test_any_schedule_is_refused_or_right_on_a_gpu(seed):
    assert verdict(Draw(random.Random(seed)).fusion, "cuda")
