"""Records what the real nvFuser makes of grouped reductions, in `data/groups.jsonl`.

    python -m support.record_groups SITE_PACKAGES_OF_NVFUSER FUSER_CHECKOUT [COMPILER_OPTION ...]

See `record_layouts`, which builds the program. A row has a case's `cpp`, and nvFuser's `ir` for it. If that
`refused` it, at the stage `ir` or `cuda`, the row has the `error`. Otherwise it has the kernel's `calls`.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from support.paths import DATA
from support.record_layouts import compiled, row

DECLARATION = "namespace nvfuser { bool groupReductions(const std::vector<TensorView*>&, bool = true); }"


def spread(names, *types):
    loops = ((name, at, type_) for name in names.split() for at, type_ in enumerate(types) if type_)
    return "".join(f"{name}->axis({at})->parallelize(ParallelType::{type_}); " for name, at, type_ in loops)


def case(definitions, outputs, schedule, shape="8, 4, 32"):
    declared = f"auto x = makeContigConcreteTensor({{{shape}}}, DataType::Float); fusion.addInput(x); "
    defined = "".join(f"auto {each.strip()}; " for each in definitions.split(";"))
    return declared + defined + "".join(f"fusion.addOutput({name}); " for name in outputs.split()) + schedule


PAIR, GROUP = "a = sum(x, {0, 2}); b = max(x, {0, 2})", "groupReductions({a, b}); "
TRIPLE, GROUP_3 = PAIR + "; c = min(x, {0, 2})", "groupReductions({a, b, c}); "
BACK = "; w = broadcast({}, {{true, false, true}}); y = add(x, w)"
ONE, WELFORD = "a = sum(x, {0, 2})", "r = Welford(x, {0, 2}); a = r.avg; v = r.var_sum; n = r.n"
GRID, GROUPED = ("BIDx", "", "TIDx"), ("BIDx", "Group", "TIDx")
CASES = {
    "serial_pair": case(PAIR, "a b", GROUP),
    "block_pair": case(PAIR, "a b", GROUP + spread("a b", "", "BIDx", "TIDx")),
    "grid_pair": case(PAIR, "a b", GROUP + spread("a b", *GRID)),
    "grid_pair_parallel_once": case(PAIR, "a b", GROUP + spread("a", *GRID)),
    "block_triple": case(TRIPLE, "a b c", GROUP_3 + spread("a b c", "", "", "TIDx")),
    "grid_triple": case(TRIPLE, "a b c", GROUP_3 + spread("a b c", *GRID)),
    "grid_triple_broadcast": case(
        TRIPLE + BACK.format("a") + "; u = broadcast(b, {true, false, true}); z = add(x, u)"
        "; s = broadcast(c, {true, false, true}); t = add(x, s)",
        "y z t",
        GROUP_3 + spread("a b c w y u z s t", *GRID),
    ),
    "grid_alone": case(ONE, "a", "groupReductions({a}); " + spread("a", *GRID)),
    "rfactor": case(PAIR, "a b", GROUP + "a->split(2, 8); a->rFactor({2}, {a, b}); " + spread("a b", *GRID)),
    "inlined": case(PAIR + "; y = add(a, b)", "y", GROUP + "a->inlineAt(0); "),
    "inlined_rows": case(
        "a = sum(x, {2}); b = max(x, {2}); y = add(a, b)", "y", GROUP + "a->inlineAt(2); b->inlineAt(2); "
    ),
    "cached": case(PAIR, "a b", GROUP + "a->cacheBefore(); "),
    "other_axes": case("a = sum(x, {0}); b = sum(x, {1})", "a b", GROUP),
    "other_ranks": case("a = sum(x, {0}); t = sum(x, {2}); b = sum(t, {0})", "a b", GROUP),
    "other_loops": case(PAIR, "a b", "a->split(2, 4); " + GROUP),
    "split_afterwards": case(PAIR, "a b", GROUP + "a->split(2, 4); "),
    "other_positions": case(
        "a = sum(x, {2}); b = max(x, {2}); y = add(a, b)", "y", "a->inlineAt(1); " + GROUP
    ),
    "dependent": case(ONE + BACK.format("a") + "; b = sum(y, {0, 2})", "b", GROUP),
    "no_reduction": case("a = neg(x); b = exp(x)", "a b", GROUP),
    "welford_member": case(WELFORD + "; b = sum(x, {0, 2})", "a b", GROUP),
    "twice": case(PAIR, "a b", GROUP + GROUP),
    "iterations_block": case(ONE, "a", spread("a", "", "Group", "TIDx")),
    "iterations_grid": case(ONE, "a", spread("a", *GROUPED)),
    "iterations_broadcast": case(ONE + BACK.format("a"), "y", spread("a", *GROUPED) + spread("w y", *GRID)),
    "iterations_serial": case(ONE, "a", spread("a", "", "Group")),
    "iterations_16": case(ONE, "a", spread("a", *GROUPED), "8, 16, 32"),
    "iterations_17": case(ONE, "a", spread("a", *GROUPED), "8, 17, 32"),
    "iterations_1": case(ONE, "a", "a->split(1, 1); " + spread("a", "BIDx", "", "Group", "TIDx")),
    "iterations_and_pair": case(PAIR, "a b", GROUP + spread("a b", *GROUPED)),
    "iterations_and_block_pair": case(PAIR, "a b", GROUP + spread("a b", "", "Group", "TIDx")),
    "iterations_and_pair_18": case(PAIR, "a b", GROUP + spread("a b", *GROUPED), "8, 9, 32"),
    "iterations_pointwise": case("a = neg(x)", "a", spread("a", "", "Group")),
    "iterations_reduced": case(ONE, "a", spread("a", "Group")),
    "iterations_symbolic": case(ONE, "a", spread("a", *GROUPED), "8, -1, 32"),
    "iterations_inlined": case(
        "a = sum(x, {2}); y = neg(a)", "y", spread("a", "", "Group", "TIDx") + "a->inlineAt(2); "
    ),
    "iterations_after_inlining": case(
        "a = sum(x, {2}); y = neg(a)", "y", "a->inlineAt(2); " + spread("a", "", "Group", "TIDx")
    ),
    "welford_grid": case(WELFORD, "a", spread("a v n", *GROUPED)),
    "welford_block": case(
        WELFORD + BACK.format("a"), "y", spread("a v n", "", "Group", "TIDx") + spread("w y", "", "", "TIDx")
    ),
    "welford_broadcast": case(
        WELFORD + BACK.format("a"), "y", spread("a v n", *GROUPED) + spread("w y", *GRID)
    ),
}


def main(site, checkout, *options):
    with TemporaryDirectory() as folder:
        environment = compiled(Path(folder), Path(site), Path(checkout), options, CASES, DECLARATION)
        printed = subprocess.check_output([f"{folder}/cases"], env=environment, text=True)
    rows = [row(each) for each in printed.split("@@name ")[1:]]
    for each in rows:
        calls = re.findall(r"\w*(?:[rR]educe|[wW]elford)\w*(?=[<(])", each.pop("cuda", ""))
        each |= {"cpp": CASES[each["name"]], "calls": list(dict.fromkeys(calls))}
        each.pop("banks", None)
    (DATA / "groups.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
