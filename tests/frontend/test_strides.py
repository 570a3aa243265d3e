"""An input keeps the contiguity and the strides that a text gives it."""

import random

import numpy as np
import pytest

import workbench as wb
from support.pasting import pasted
from support.round_trips import read_back

FORMS = ["python", "cpp", "nvfuser_direct"]


def cpp(declaration, array=None, more=""):
    run = f"at::Tensor t0 = {array};\nKernelExecutor ke;\nke.compile(&fusion, {{t0}});" if array else ""
    return f"auto tv0 = {declaration};\nfusion.addInput(tv0);\n{more}\nfusion.addOutput(neg(tv0));\n{run}"


def script(declaration, array):
    return (
        f"x = {array}\nwith FusionDefinition() as fd:\n    tv0 = fd.{declaration}\n"
        "    fd.add_output(fd.ops.neg(tv0))\nfd.execute([x])"
    )


def layout(f):
    """The shape, the strides in elements, and how many elements past a cache line the array starts."""
    [x] = f.example_inputs()
    strides = tuple(
        stride // x.itemsize if size > 1 else None for size, stride in zip(x.shape, x.strides, strict=True)
    )
    return x.shape, strides, x.ctypes.data % 64 // x.itemsize if f["tv0"]._ir.given_layout else 0


def contiguity(f):
    return list(f["tv0"]._ir.contiguity)


def assert_kept(f):
    for form in ("saved", *FORMS):
        g = read_back(f, form)
        assert (layout(g), contiguity(g)) == (layout(f), contiguity(f))
        assert g["tv0"]._ir.memory_order == f["tv0"]._ir.memory_order
    [x] = f.example_inputs()
    np.testing.assert_array_equal(f.run(backend="reference")[0], -x)


BUILDER = "TensorViewBuilder().shape({4, 1, 6})"
DECLARATIONS = [
    ("makeSymbolicTensor(2)", "", [False, False]),
    ("makeConcreteTensor({4, 1})", "", [False, None]),
    ("makeContigTensor(2)", "", [True, True]),
    ("makeSymbolicTensor(1)", "", [False]),
    (f"{BUILDER}.build()", "", [False, None, False]),
    (f"{BUILDER}.contiguity({{false, true}}).build()", "", [False, None, True]),
    (
        f"{BUILDER}.strideOrder({{0, 2, 1}}).contiguity({{std::nullopt, false, true}}).build()",
        "",
        [None, False, True],
    ),
    ("TensorViewBuilder().ndims(2).expanded({true, false}).contiguity(true).build()", "", [None, True]),
    ("makeContigTensor(2)", "tv0->setContiguity({true, false});", [True, False]),
    ("makeSymbolicTensor(2)", "tv0->setContiguity(true);", [True, True]),
    ("makeSymbolicTensor(2)", "tv0->setAllocationDomain({tv0->axis(1), tv0->axis(0)}, true);", [True, True]),
    (
        "makeContigTensor(2)",
        "tv0->setAllocationDomain({tv0->axis(1), tv0->axis(0)}, {false, true});",
        [False, True],
    ),
]


@pytest.mark.parametrize(("declaration", "more", "expected"), DECLARATIONS)
def test_a_cpp_test_declares_its_contiguity(declaration, more, expected):
    f = pasted(cpp(declaration, more=more))
    assert contiguity(f) == expected
    assert_kept(f)


# The layouts are those of PyTorch.
ATEN_ARRAYS = [
    ("at::randn({8, 5}, options); t0.transpose_(0, 1)", ((5, 8), (1, 5), 0)),
    ("at::randn({60}, options); t0.as_strided_({5, 8}, {12, 1})", ((5, 8), (12, 1), 0)),
    ("at::randn({5, 24}, options).split(8, 1)[1]", ((5, 8), (24, 1), 8)),
    ("at::chunk(at::randn({5, 24}, options), 3, -1)[1]", ((5, 8), (24, 1), 8)),
    ("at::randn({5, 8, 3}, options).unbind(2)[1]", ((5, 8), (24, 3), 1)),
    (
        "at::empty({2, 5, 8, 3}, at::TensorOptions().memory_format(at::MemoryFormat::ChannelsLast)"
        ".device(at::kCUDA))[0].flatten(1)",
        ((5, 24), (1, 5), 0),
    ),
    ("at::randn({60}, options).as_strided({5, 8}, {12, 1}, 3)", ((5, 8), (12, 1), 3)),
    ("at::randn({60}, options).as_strided({5, 8}, {1, 1})", ((5, 8), (1, 1), 0)),
    ("at::empty_strided({5, 8}, {0, 2}, options)", ((5, 8), (0, 2), 0)),
    ("at::randn({8, 5}, options).t() * 2", ((5, 8), (1, 5), 0)),
    ("at::randn({5, 12}, options).slice(1, 1, 9)", ((5, 8), (12, 1), 1)),
    ("at::randn({5, 12}, options).narrow(1, 1, 8).clone()", ((5, 8), (8, 1), 0)),
    ("at::randn({41}, options).index({at::indexing::Slice(1)}).view({5, 8})", ((5, 8), (8, 1), 1)),
    ('at::randn({5, 16}, options).index({"...", Slice(None, None, 2)})', ((5, 8), (16, 2), 0)),
    ("at::randn({5, 8, 3}, options).select(2, 1)", ((5, 8), (24, 3), 1)),
    ("at::randn({8}, options).unsqueeze(0).expand({5, -1})", ((5, 8), (0, 1), 0)),
    (
        "at::randn({2, 5, 8, 3}, options).contiguous(at::MemoryFormat::ChannelsLast)[0][1]",
        ((8, 3), (15, 5), 1),
    ),
]


@pytest.mark.parametrize(("array", "expected"), ATEN_ARRAYS)
def test_an_aten_array_gives_the_example_its_layout(array, expected):
    f = pasted(cpp("makeSymbolicTensor(2)", array))
    assert layout(f) == expected
    assert not f.assumptions
    assert_kept(f)


# The contiguities are those of nvFuser 0.2.36's compute_tensor_descriptor.
TORCH_ARRAYS = [
    ("torch.randn(5, 12)[:, 2:10]", ((5, 8), (12, 1), 2), [False, True]),
    ("torch.randn(8, 10)[:, ::2].t()", ((5, 8), (2, 10), 0), [True, False]),
    ("torch.randn(12).unfold(0, 8, 1)", ((5, 8), (1, 1), 0), [False, True]),
    ("torch.randn(5, 24).chunk(3, dim=-1)[1]", ((5, 8), (24, 1), 8), [False, True]),
    ("torch.randn(5, 12)[:, :8].cuda()", ((5, 8), (8, 1), 0), [True, True]),
    ("torch.randn(5, 12, device='cuda')[:, :8].cuda()", ((5, 8), (12, 1), 0), [False, True]),
    ("torch.randn(5, 2)[:, :1].expand(5, 8)", ((5, 8), (2, 0), 0), [False, None]),
    (
        "make_tensor((5, 8), dtype=torch.float, device='cuda', noncontiguous=True)",
        ((5, 8), (16, 2), 1),
        [True, False],
    ),
]


@pytest.mark.parametrize(("array", "expected", "flags"), TORCH_ARRAYS)
def test_from_pytorch_takes_an_arrays_layout_and_contiguity(array, expected, flags):
    f = pasted(script("from_pytorch(x)", array))
    assert (layout(f), contiguity(f)) == (expected, flags)
    assert_kept(f)


@pytest.mark.parametrize(
    ("arguments", "flags"),
    [
        ("shape=[-1, -1]", [False, False]),
        ("shape=[-1, -1], contiguity=[False, True], stride_order=[0, 1]", [False, True]),
        ("sizes=[5, 8], strides=[1, 7]", [False, True]),
    ],
)
def test_define_tensor_declares_its_contiguity(arguments, flags):
    f = pasted(script(f"define_tensor({arguments})", "torch.randn(56).as_strided((5, 8), (1, 7))"))
    assert (layout(f), contiguity(f)) == (((5, 8), (1, 7), 0), flags)
    assert_kept(f)


def test_random_views_have_numpys_strides():
    for seed in range(60):
        rng, text = random.Random(seed), "torch.randn(4, 6, 6)"
        x = np.empty((4, 6, 6), np.float32)
        for _ in range(4):
            order, step = rng.sample(range(x.ndim), x.ndim), rng.randint(1, 2)
            shape = rng.choice([(-1, x.shape[-1]), (x.shape[0], 1, -1), (-1,)])
            call, x = rng.choice(
                [
                    (f".permute({order})", x.transpose(order)),
                    (f"[..., :5:{step}]", x[..., :5:step]),
                    (f".reshape({shape})", x.reshape(shape)),
                    (f".expand({(2, *x.shape)})", np.broadcast_to(x, (2, *x.shape))),
                ]
            )
            text += call
        strides = tuple(
            stride // 4 if size > 1 else None for size, stride in zip(x.shape, x.strides, strict=True)
        )
        assert layout(pasted(script("from_pytorch(x)", text)))[:2] == (x.shape, strides), text


def test_a_view_stands_for_the_input_when_the_text_has_no_run():
    f = pasted(
        cpp("makeSymbolicTensor(2)") + "auto t0 = at::randn({8, 5}, options).t();\nauto other = t0.t();"
    )
    assert layout(f) == ((5, 8), (1, 5), 0)


DUMP = """
Inputs:
  T0_g_float[iS0{i0}, iS1{i1}]
Outputs:
  T1_g_float[iS2{i0}, iS3{i1}]

%kernel {
T1_g_float[iS2{i0}, iS3{i1}]
   = -T0_g_float[iS0{i0}, iS1{i1}];

TransformPrinter :
T0_g_float[iS0{i0}, iS1{i1}]
 logical domain : (iS0{i0}, iS1{i1})
 allocation domain : (iS1{i1}, iS0{i0})
 contiguity: f t
 loop domain : (iS0{i0}, iS1{i1})
} // %kernel
Arguments for kernel:
  Float [5, 8] (strides = [1, 7])
"""


def test_a_dump_gives_its_contiguity_and_its_arguments_strides():
    f = pasted(DUMP)
    f["T0"].rename("tv0")
    assert (layout(f), contiguity(f)) == (((5, 8), (1, 7), 0), [False, True])


@pytest.mark.parametrize(
    "text",
    [
        cpp("makeContigTensor(2)", "at::randn({5, 12}, options).slice(1, 0, 8)"),
        script("define_tensor([-1, -1], [True, True])", "torch.randn(5, 12)[:, :8]"),
    ],
)
def test_strides_that_contradict_the_contiguity_are_kept_and_named(text):
    f = wb.paste(text)
    [assumption] = f.assumptions
    assert "Axis 0 of tv0 is declared contiguous, but its stride is not 8" in assumption.reason
    assert (layout(f), contiguity(f)) == (((5, 8), (12, 1), 0), [True, True])
    assert all("nvFuser rejects" in f.export(form) for form in FORMS[1:])
    assert_kept(f)


def gapped():
    f = wb.Fusion()
    x = f.input("tv0", ("M", "N"), strides=(1027, 1), strides_at=(300, 1024), offset=1)
    f.output(-x)
    f.set_sizes(M=300, N=1024)
    return f


def test_other_sizes_keep_a_gap_and_its_alignment():
    f = gapped()
    assert (layout(f), contiguity(f)) == (((300, 1024), (1027, 1), 1), [False, True])
    small = f.shrink(1000)
    (_, columns), (stride, _), offset = layout(small)
    assert columns < 1024
    assert (columns < stride <= columns + 16, stride % 16, offset) == (True, 3, 1)
    assert_kept(small)


def test_an_input_that_is_declared_expanded_is_so_whatever_its_array():
    f = wb.paste(script("define_tensor([-1, -1], [None, False])", "torch.randn(5, 16)[:, ::2]"))
    assert "Axis 0 of tv0 is declared expanded" in f.assumptions[0].reason
    assert layout(f) == ((5, 8), (0, 2), 0)
    assert_kept(f)


def test_an_automatic_schedule_and_the_kernel_keep_the_strides():
    f = gapped()
    f.auto_schedule("cpu")
    [x] = f.example_inputs()
    assert (x.strides, contiguity(f)) == ((4 * 1027, 4), [False, True])
    assert f.kernel().source == f.kernel(x).source
    np.testing.assert_array_equal(f.run()[0], -x)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"strides": [12, 1], "contiguity": True}, "declared contiguous"),
        ({"strides": [8, 1], "expanded": [0]}, "declared expanded"),
        ({"strides": [12]}, "each of its 2 axes"),
        ({"strides": [-8, 1]}, "from 0"),
        ({"offset": 1}, "strides"),
        ({"contiguity": [True]}, "each of its 2 axes"),
        ({"contiguity": ["yes", "no"]}, "True, False or None"),
    ],
)
def test_a_layout_that_makes_no_sense_is_refused(options, words):
    with pytest.raises(wb.Error, match=words):
        wb.Fusion().input("x", (5, 8), **options)


@pytest.mark.parametrize("arguments", [(0, 0, 1), (2, 1, 2), (-1, 2, 0), (1, -1, -3)])
def test_a_diagonal_lies_as_numpys_does(arguments):
    wanted = np.arange(120).reshape(4, 5, 6).diagonal(*arguments)
    strides = tuple(stride // wanted.itemsize for stride in wanted.strides)
    python = script("from_pytorch(x)", f"torch.randn(4, 5, 6).diagonal{arguments}")
    for text in (python, cpp("makeSymbolicTensor(2)", f"at::randn({{4, 5, 6}}).diagonal{arguments}")):
        assert layout(pasted(text)) == (wanted.shape, strides, wanted[0, 0] % 16)


def test_a_view_in_place_counts_where_the_text_has_no_run():
    f = pasted(cpp("makeSymbolicTensor(2)") + "auto t0 = at::randn({8, 5}, options);\nt0.t_();")
    assert layout(f) == ((5, 8), (1, 5), 0)


def test_an_array_that_the_reader_cannot_follow_is_listed_as_assumed():
    [assumption] = pasted(cpp("makeSymbolicTensor(2)", "at::randn({8, 5}, options).t().flip(0)")).assumptions
    assert "contiguous strides" in assumption.reason
