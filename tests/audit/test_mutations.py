"""A mutation of a recorded kernel that changes what an independent interpreter computes is found."""

import random
import re

import numpy as np
import pytest

import workbench as wb
from support.cuda import KERNEL, cuda_log, interpreted, normal
from workbench.audit.running import Audit

CASES = {
    "transpose_bcast": [np.asfortranarray(normal(38, 36)), normal(38, 36) + 1, normal(36)],
    "short_softmax": [normal(70, 10)],
    "stencil": [normal(40, 66)],
}
COUNT = 4
BOUND, STRIDE = r"(?:(?<=< )|(?<=>= ))\d+(?=[);L])", r"(?<=\()\d+(?=L* \* )|(?<=\* )\d+(?=[)L])"


def mutants(kernel, chance, count):
    """Each barrier dropped, and then some bounds and strides changed."""
    for found in re.finditer(r"__barrier_sync\(0\);", kernel):
        yield kernel[: found.start()] + kernel[found.end() :]
    places = [x for x in re.finditer(f"{BOUND}|{STRIDE}", kernel) if int(x[0])]
    for found in chance.sample(places, min(count, len(places))):
        number = int(found[0])
        changed = chance.choice([number + 1, number - 1, 2 * number])
        yield f"{kernel[: found.start()]}{changed}{kernel[found.end() :]}"


@pytest.mark.parametrize("name", CASES)
def test_every_mutation_that_changes_behaviour_is_found(name):
    log, inputs = cuda_log(name), CASES[name]
    kernel, f = KERNEL.search(log)[0], wb.paste(log)
    audit = Audit(f._history, inputs)
    launch = audit.prepared(audit.pairs[0])[0].launch
    right = f.run(*inputs, backend="reference")[0].ravel("K")

    def behaves(code):
        orders = (False, True) if "reinterpret_cast" in code else (False,)
        runs = (interpreted(code, inputs, right.size, launch, backwards) for backwards in orders)
        return all(x is not None and np.allclose(x, right, rtol=1e-4, atol=1e-4) for x in runs)

    assert behaves(kernel)
    assert f.check(*inputs, kernel="nvfuser").ok
    first, harmful = f.log.cuda(1).line, 0
    for mutant in mutants(kernel, random.Random(19), COUNT):
        problems = wb.paste(log.replace(kernel, mutant)).check(*inputs, kernel="nvfuser").problems
        if not behaves(mutant):
            harmful += 1
            assert problems, mutant
            assert first < problems[0].line <= first + 1 + kernel.count("\n")
    assert harmful
