"""Device meshes: shards, collectives, nvFuser's rules for them, and their text."""

import gzip
import json
import random
from xml.etree import ElementTree

import numpy as np
import pytest

import workbench as wb
from support.paths import DATA
from support.random_fusions import verdict
from support.random_meshes import DrawOnMesh
from support.round_trips import read_back

# What nvFuser 0.2.36 made of each script; see `support/record_meshes.py`.
RECORDED = [
    json.loads(line) for line in gzip.decompress((DATA / "meshes.jsonl.gz").read_bytes()).splitlines()
]
SOFTMAX_BY_ROWS = RECORDED[3]  # nvFuser gathers and scatters its maxima, which nothing needs


def collectives(f):
    """Their types, or None if nvFuser would refuse."""
    assert not f.stopped
    try:
        shards = f.shards()
    except wb.Error as error:
        if error.diagnostic.kind != "illegal-sharding":
            raise
        return None
    return None if shards.problems else sorted(shards.collectives.type)


def sharded(tensor, axis, devices=(0, 1)):
    return tensor.set_device_mesh(devices).split(axis, len(devices), inner=False).parallelize(axis, "DIDx")


def column_sums():
    f = wb.Fusion()
    x = f.input("x", (8, 6))
    f.output(wb.sum(wb.exp(x, name="t"), 0, name="y"))
    x.set_device_mesh([[0, 1], [12, 3]]).split(1, 2, inner=False).split(0, 2, inner=False)
    x.parallelize(0, "DIDy").parallelize(2, "DIDx")
    return f


def test_nvfuser_makes_the_same_collectives_and_refuses_the_same_fusions():
    for row in (row for row in RECORDED if row is not SOFTMAX_BY_ROWS):
        ours = collectives(wb.paste(row["script"]))
        assert (None if ours is None else len(ours)) == row.get("communications"), row["script"]
        assert set(row.get("types", ours or ())) == set(ours or ()), row["script"]


def test_a_log_has_the_collectives_that_nvfuser_made():
    for row in [row for row in RECORDED if "ir" in row][::10]:
        assert len(collectives(wb.paste(row["ir"]))) == row["communications"], row["ir"]


def test_a_log_is_cut_at_the_partial_sums_that_go_to_an_allreduce():
    f = wb.paste(gzip.decompress((DATA / "allreduce.log.gz").read_bytes()).decode())
    assert collectives(f) == ["Allreduce"]
    assert f.segments().scheduler.tolist() == ["reduction", "communication", "pointwise"]
    [x] = f.example_inputs()
    np.testing.assert_allclose(f.run(x)[0], np.exp((x * x).sum(0)), rtol=1e-4)


@pytest.mark.parametrize("backend", ["cpu", "simulator"])
def test_a_run_takes_and_gives_whole_tensors(backend):
    f = column_sums()
    f["x"].propagate()
    f.parallelize_like("x")
    f.inline_most()
    [x] = f.example_inputs()
    np.testing.assert_allclose(f.run(x, backend=backend)[0], np.exp(x).sum(0), rtol=1e-5)
    assert any("devices are simulated" in note for note in f.kernel().notes)


def test_the_devices_get_the_result_from_their_own_shards_and_the_collective():
    shards, x = column_sums().shards(), np.arange(48.0).reshape(8, 6) / 48
    [allreduce] = shards.collectives.itertuples()
    assert (allreduce.type, allreduce.along, allreduce.teams) == ("Allreduce", "DIDy", [(0, 12), (1, 3)])
    own, wanted = shards.cut("x", x), shards.cut("y", np.exp(x).sum(0))
    np.testing.assert_array_equal(own[12], x[4:, :3])
    for team in allreduce.teams:
        for device in team:
            np.testing.assert_allclose(sum(np.exp(own[each]).sum(0) for each in team), wanted[device])


def test_a_reshape_keeps_each_element_on_its_device():
    f = wb.Fusion()
    f.output(wb.reshape(x := f.input("x", (3, 4)), (12,), name="y"))
    sharded(x, 1)
    whole, shards = np.arange(12).reshape(3, 4), f.shards()
    assert shards.of("y")[1] == "[2:4 & 6:8 & …]"
    assert shards.collectives.empty
    np.testing.assert_array_equal(shards.cut("y", whole.ravel())[1], whole[:, 2:].ravel())


@pytest.mark.parametrize(
    ("weight_axis", "input_axis", "expected"), [(0, None, []), (1, 1, ["Allreduce"]), (0, 1, ["Allgather"])]
)
def test_a_linear_layer_needs_the_collectives_of_tensor_parallelism(weight_axis, input_axis, expected):
    f = wb.Fusion()
    x, weight = f.input("x", (3, 8)), f.input("weight", (6, 8))
    y = f.output(wb.linear(x, weight, name="y"))
    sharded(weight, weight_axis)
    if input_axis is not None:
        sharded(x, input_axis)
    if weight_axis == 0:
        sharded(y, 1)
    assert collectives(f) == expected


@pytest.mark.parametrize("op", [lambda x: wb.cumsum(x, 0), lambda x: x[1:], lambda x: wb.pad(x, [1, 1])])
def test_an_op_that_reads_across_shards_gathers_them(op):
    f = wb.Fusion()
    f.output(op(sharded(f.input("x", (8,)), 0)))
    assert collectives(f) == ["Allgather"]


@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        (lambda y: y.parallelize(0, "DIDx"), "has a device mesh"),
        (lambda y: y.set_device_mesh([0, 1, 2]).parallelize(0, "DIDx"), "2 iterations, and its mesh has 3"),
        (lambda y: sharded(y, 1), "2 does not divide 7"),
        (lambda y: sharded(y.merge(0), 0), "before merging"),
    ],
)
def test_the_checker_finds_a_bad_sharding_and_its_fix_works(schedule, reason):
    f = wb.Fusion()
    schedule(f.output(-f.input("x", (2, 7))))
    [problem] = f.check().problems
    assert problem.kind == "illegal-sharding"
    assert reason in problem.message
    f.apply(problem.fixes[0])
    assert not f.kernel().problems


@pytest.mark.parametrize("devices", [[0, 0], [-1], [[0, 1], [2]], 2, [[[[0]]]], range(10**12)])
def test_a_bad_mesh_is_refused(devices):
    with pytest.raises(wb.Error) as refusal:
        wb.Fusion().input("x", (4,)).set_device_mesh(devices)
    assert refusal.value.diagnostic.kind == "bad-mesh"


@pytest.mark.parametrize("form", ["python", "cpp", "nvfuser_direct", "ir", "saved"])
def test_a_sharding_survives_each_text(form):
    f = column_sums()
    again = read_back(f, form)
    assert again.shards().tensors.to_numpy().tolist() == f.shards().tensors.to_numpy().tolist()


SCRIPT = """
def test_rows(multidevice_test):
    d = multidevice_test.size
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], contiguity=True)
        fd.add_output(fd.ops.exp(x))
        x.set_device_mesh(nvfuser.multidevice.DeviceMesh(torch.arange(d)))
        x.outer_split(0, d)
        x.axis(0).parallelize(nvfuser.ParallelType.mesh_x)
    fd.execute([ARGUMENT])
"""
CPP = """
auto d = communicator_->size();
EXPECT_ANY_THROW(DeviceMesh twice({1, 1}));
auto x = makeContigTensor(2);
fusion->addInput(x);
fusion->addOutput(exp(x));
x->setDeviceMesh(DeviceMesh::createForNumDevices(d));
x->outer_split(0, d);
x->axis(0)->parallelize(ParallelType::DIDx);
FusionExecutorCache cache(std::move(fusion));
cache.runFusionWithInputs({ARGUMENT});
"""


@pytest.mark.parametrize(
    ("text", "argument"),
    [
        (SCRIPT, "torch.randn(5, 7)"),
        (SCRIPT, "multidevice_test.shard_tensor(torch.randn(5 * d, 7), x)"),
        (CPP, "at::randn({5, 7})"),
        (CPP, "shardTensor(at::randn({5 * d, 7}), x)"),
    ],
    ids=["a shard in Python", "cut in Python", "a shard in C++", "cut in C++"],
)
def test_the_argument_of_a_pasted_run_is_one_devices_shard(text, argument):
    f = wb.paste(text.replace("ARGUMENT", argument), num_devices=4)
    assert f.shards().tensors.loc["x", ["shape", "shard_shape"]].tolist() == [(20, 7), (5, 7)]


@pytest.mark.parametrize("dtype", ["Float", "BFloat16"])
@pytest.mark.parametrize(("op", "weight", "k"), [("linear", [6, 8], 1), ("matmul", [8, 6], 0)])
def test_the_last_axis_of_a_pasted_product_is_its_reduction(op, weight, k, dtype):
    f = wb.paste(f"""
with FusionDefinition() as fd:
    x = fd.define_tensor([4, 8], dtype=DataType.{dtype})
    w = fd.define_tensor({weight}, dtype=DataType.{dtype})
    y = fd.ops.{op}(x, w)
    fd.add_output(y)
    for tv, axis, outer in [(x, 1, 1), (w, {k}, {k}), (y, -1, -2), (y, 1, 1)]:
        tv.set_device_mesh(multidevice.DeviceMesh([0, 1]))
        tv.outer_split(axis, 2)
        tv.axis(outer).parallelize(ParallelType.mesh_x)
""")
    assert collectives(f) == ["ReduceScatter"]
    assert f.shards().of("y")[1] == "[:, 3:6]"


def test_an_example_size_suits_the_mesh():
    f = wb.Fusion()
    f.output(-sharded(f.input("x", ("N",)), 0, range(4)))
    assert not f.kernel().problems


def test_the_pictures_and_the_indices_show_shards_and_collectives():
    f = column_sums()
    words = "".join(ElementTree.fromstring(f.shards().svg()).itertext())
    assert all(part in words for part in ("device 12", "[4:8, 0:3]", "Allreduce along DIDy"))
    assert "needs Allreduce along DIDy" in f.svg()
    assert "Allreduce along DIDy for y" in str(f.indices("y"))


def test_random_shardings_give_right_values():
    draws = [DrawOnMesh(random.Random(seed)) for seed in range(6)]
    assert sum(verdict(x.fusion) == "ok" and "meshes" in x.features for x in draws) >= 2


def test_a_sharded_axis_is_found_by_its_printed_name():
    f = wb.Fusion()
    y = f.output(wb.neg(f.input("x", (2, 4)), name="y")).set_device_mesh([0, 1]).parallelize(0, "DIDx")
    y.set_allocation_domain([1, 0])
    assert [axis.name for axis in read_back(f, "python")["y"].allocation_domain] == ["iS3", "ideviceIdx.x2"]
