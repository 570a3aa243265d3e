"""Random schedules, sent through the real Halide and TVM, and exported and pasted back.

    python -m support.random_asking halide 300      surveys that many, and prints each that goes wrong

The expected values come from NumPy. A compiler may refuse a schedule, or have no way to express it.
"""

import collections
import contextlib
import re
import sys

import numpy as np

import workbench as wb
from support.random_placements import random_placement
from support.random_stages import random_pipeline, random_rewrite


def drawn(seed):
    """A scheduled fusion, its inputs and NumPy's outputs: placed stencils, or rewritten reductions."""
    if seed % 2:
        f, image, expected = random_placement(seed)
        return f, [image], [expected]
    rng = np.random.default_rng(seed)
    f, inputs, expected = random_pipeline(rng)
    for moment in ["early"] * 5 + ["late"] * 3:
        with contextlib.suppress(wb.Error):
            random_rewrite(rng, f, moment)
    return f, inputs, expected


def outcome(seed, compiler):
    """What became of the seed's schedule, and of ever fewer of its steps until the compiler ran them."""
    f, inputs, expected = drawn(seed)
    said = []
    while f.outputs and len(f.outputs) == len(expected):
        try:
            answer = getattr(f, f"ask_{compiler}")(*inputs)
        except wb.Error as error:
            if error.diagnostic.kind != "cannot-export":
                raise
            said.append("cannot express: " + error.diagnostic.message.rpartition("`: ")[2].partition(".")[0])
            f.undo()
            continue
        if any("reduction over zero elements" in note for note in answer.notes):
            assert not answer.ok, answer.summary
            return [*said, "TVM leaves an empty reduction unwritten"], f
        if answer.outputs:
            pasted = wb.paste(f.export(compiler))
            assert pasted.stopped is None, pasted.stopped
            for results in (answer.outputs, pasted.run(*inputs, backend="reference")):
                for result, wanted in zip(results, expected, strict=True):
                    np.testing.assert_array_equal(result, wanted, err_msg=answer.code)
            assert answer.ok, answer.summary
            return [*said, "right"], f
        step = re.sub(r"^\w+|\(.*?(tail.*)?\)$", r"\1", answer.culprit.code) if answer.culprit else ""
        said.append(f"{step} {answer.problems[0].message}" if answer.problems else "lowered for a GPU")
        f.goto(answer.culprit.step if answer.culprit else f.step)
        f.undo()
    return said, f


if __name__ == "__main__":
    counts, steps = collections.Counter(), 0
    for seed in range(int(sys.argv[3]) if sys.argv[3:] else 0, int(sys.argv[2])):
        try:
            said, last = outcome(seed, sys.argv[1])
            steps += sum(
                ".compute(" not in x and not x.startswith("f") for x in last.export().split("\n")[6:-1]
            )
        except (wb.Error, AssertionError) as error:
            said = ["wrong"]
            print(f"seed {seed}: {str(error)[:2500]}", end="\n\n")
        counts.update({re.sub(r"\b[a-z]\d\w*|\d+", "_", " ".join(text.split()))[:150] for text in said})
    print(*(f"{count:5} {said}" for said, count in counts.most_common()), f"{steps} steps were run", sep="\n")
