"""Traced functions and modules give PyTorch's own values, at the traced sizes and at others."""

import copy

import numpy as np
import pytest

import workbench as wb
from support.round_trips import read_back

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def drawn(*shapes, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]


def assert_same(ours, theirs, **tolerances):
    theirs = [x.detach() for x in torch.utils._pytree.tree_leaves(theirs)]
    torch.testing.assert_close(ours, theirs, **({"rtol": 2e-4, "atol": 2e-5} | tolerances), equal_nan=True)


def rotate_half(x):
    first, second = x.chunk(2, dim=-1)
    return torch.cat([-second, first], dim=-1)


def rope(q, angles):
    cos, sin = angles
    return q * cos + rotate_half(q) * sin


class RMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, hidden):
        variance = hidden.float().pow(2).mean(-1, keepdim=True)
        normed = hidden.float() * torch.rsqrt(variance + 1e-6)
        return self.weight * normed.to(hidden.dtype)


class LlamaBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.post_norm = RMSNorm(16), nn.RMSNorm(16)
        self.q, self.kv, self.o = (nn.Linear(16, 16, bias=False) for _ in range(3))
        self.gate, self.up, self.down = nn.Linear(16, 24), nn.Linear(16, 24), nn.Linear(24, 16)

    def forward(self, x, angles):
        batch, length, _ = x.shape
        hidden = self.norm(x)
        q = self.q(hidden).view(batch, length, 4, 4).transpose(1, 2)
        k, v = self.kv(hidden).view(batch, length, 4, 4).transpose(1, 2).split(2, dim=1)
        heads = F.scaled_dot_product_attention(
            rope(q, angles), rope(k, angles), v, is_causal=True, enable_gqa=True
        )
        x = x + self.o(heads.transpose(1, 2).reshape(batch, length, -1))
        hidden = self.post_norm(x)
        return x + self.down(F.silu(self.gate(hidden)) * self.up(hidden))


class ResNetBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 4, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
        )
        self.shortcut = nn.Conv2d(3, 4, 1, stride=2)

    def forward(self, x):
        out = self.body(x)
        out = out + self.shortcut(x)
        return F.adaptive_avg_pool2d(F.max_pool2d(out, 3, 2, 1), 1).flatten(1)


def llama(batch, length):
    x, *angles = drawn((batch, length, 16), (length, 4), (length, 4))
    return x.requires_grad_(), tuple(angles)


def resnet(batch, length):
    [x] = drawn((batch, 3, length + 4, 10))
    return (x.to(memory_format=torch.channels_last).requires_grad_(),)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(("block", "arguments"), [(LlamaBlock, llama), (ResNetBlock, resnet)])
def test_whole_blocks(block, arguments, backward):
    torch.manual_seed(0)
    module = block().eval()
    f = wb.from_torch(module, *arguments(2, 5), backward=backward)
    for given in (arguments(2, 5), arguments(3, 7)):
        expected = module(*given)
        if backward:
            given = (*given, *drawn(expected.shape, seed=1))
            expected = torch.autograd.grad(expected, [given[0], *module.parameters()], given[-1])
        assert_same(f.run(*given, backend="reference"), expected)


def test_a_gradient_has_the_layout_of_its_output():
    [x] = resnet(2, 5)
    _, gradient = wb.from_torch(torch.relu, x, backward=True).example_inputs()
    assert gradient.strides == x.detach().numpy().strides


def test_names_come_from_the_code_and_parameters_from_the_module():
    module, [x] = RMSNorm(32).bfloat16(), drawn((3, 32), dtype=torch.bfloat16)
    f = wb.from_torch(module, x)
    assert [(t.name, str(t.shape)) for t in f.inputs] == [("hidden", "(hidden_0, 32)"), ("weight", "(32,)")]
    assert {"variance", "normed", "out"} < {t.name for t in f.tensors}
    f.auto_schedule(target="cpu")
    module.weight = nn.Parameter(module.weight * 2)
    assert_same(f.run(x), module(x), rtol=2**-7)
    assert_same(f.copy().run(x, module.weight / 2), module(x) / 2, rtol=2**-7)
    assert isinstance(f.run()[0], np.ndarray)
    assert f.check(x).ok


def many_ops(x, y, rows):
    image = x.view(2, 2, 3, 4)
    return [
        *(
            F.gelu(x, approximate="tanh"),
            x.clamp(-0.5, 0.5),
            x // y,
            x.sign(),
            2**x,
            torch.round(x, decimals=1),
        ),
        *(x.log_softmax(0), x.var(1), x.std(), x.max(1), x.argmin(), (x > 1).any(0)),
        *(x[:, :1] * x, x[1::2, -3:], x[-1], x[rows], x.flip(1), x.tril(), F.embedding(rows.abs(), x)),
        *(F.pad(x, (1, 2), value=3.0), torch.stack([x, x]), x.repeat(1, 2), x @ x.T, rows * 3 % 4 / 2),
        *(F.group_norm(image, 2), F.group_norm(image, 1, y[:2], y[2:4]), F.group_norm(x, 4, y)),
        *(F.layer_norm(x, (8,), y), F.avg_pool2d(image, 2, 2, 1, True, False)),
        F.conv_transpose2d(image, y.view(2, 1, 2, 2), stride=2, groups=2, dilation=2),
        *(torch.var_mean(x, 1, False), x[0, 0].softmax(0), x[0, 0].topk(1), torch.cdist(x, x, 1)),
        *(rows << 2, rows >> 1, x.copysign(y), x.log().fmax(y.log()), x.log().fmin(y)),
        x * torch.arange(x.shape[0])[:, None] / x.shape[0] ** 0.5,
    ]


def test_many_ops():
    given = *drawn((6, 8), (8,)), torch.tensor([[0, -1], [3, 3]])
    assert_same(wb.from_torch(many_ops, *given).run(*given, backend="reference"), many_ops(*given))


class Layers(nn.Module):
    """Layers for which PyTorch has no usable decomposition, in one direction or in both."""

    def __init__(self):
        super().__init__()
        activations = nn.Mish(), nn.Hardshrink(), nn.Softshrink(), nn.RReLU().eval()
        linear = nn.utils.parametrizations.weight_norm(nn.Linear(5, 2))
        self.layers = nn.ModuleList([*activations, linear, nn.ReplicationPad2d((1, 2, 2, -1))])
        self.bilinear = nn.Bilinear(5, 5, 2)

    def forward(self, x):
        return [*(layer(x) for layer in self.layers), self.bilinear(x, x), x.diagonal(-1, 2, 0)]


def assert_both_passes(module, x, *others, **options):
    """Returns the two fusions."""
    forward, backward = (wb.from_torch(module, x, backward=each, **options) for each in (False, True))
    for given in (x, *others):
        expected = torch.utils._pytree.tree_leaves(module(given.requires_grad_()))
        assert_same(forward.run(given, backend="reference"), expected)
        seeds = drawn(*(out.shape for out in expected), seed=1)
        variables = [given, *(module.parameters() if isinstance(module, nn.Module) else ())]
        gradients = torch.autograd.grad(expected, variables, seeds)
        assert_same(backward.run(given, *seeds, backend="reference"), gradients)
    return forward, backward


def test_layers_that_need_rules_of_our_own():
    assert_both_passes(Layers(), *drawn((3, 4, 5)), dynamic=False)


def test_adaptive_pools_take_any_size():
    def pools(x):
        return F.adaptive_avg_pool2d(x, (3, 5)), F.adaptive_max_pool3d(x, (1, 3, 2))

    assert_both_passes(pools, *drawn((1, 2, 6, 4), (1, 3, 7, 10), (1, 2, 2, 3)))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_group_norm_is_one_kernel_and_its_backward_pass_has_one_for_each_gradient(layout):
    norm, [x, weight, bias] = nn.GroupNorm(2, 16), drawn((2, 16, 4, 4), (16,), (16,))
    norm.load_state_dict({"weight": weight, "bias": bias})
    forward, backward = assert_both_passes(norm, x.to(memory_format=layout), dynamic=False)
    assert {"mean", "variance"} < {tensor.name for tensor in forward.tensors}
    assert [len(f.auto_schedule("cuda").kernels) for f in (forward, backward)] == [1, 3]


def test_a_float32_scale_is_not_rounded_to_float16():
    def scaled(x, scale):
        return x * scale, x / scale

    x, scale = torch.tensor([0.25, 2048], dtype=torch.float16), torch.tensor(65536.0)
    torch.testing.assert_close(wb.from_torch(scaled, x, scale).run(x, scale), list(scaled(x, scale)))


def ordered_ops(x, labels, rows):
    assigned = x.clone()
    assigned[rows] = x[0]
    assigned[x > 1] = 2.0
    assigned[1, 2:4] = 3
    return [
        *(x.cumsum(1), (x > 0).cumsum(0), x.sort(descending=True), x.topk(2, 0), x[0, 0].max(0)),
        *(x.scatter_add(1, labels[:, None], x), x.index_add(0, rows[1], x[:2]), assigned),
    ]


def test_scans_sorts_and_stores():
    given = *drawn((4, 6)), torch.tensor([1, 0, 5, 5]), torch.tensor([[0, -2], [3, 3]])
    assert_same(wb.from_torch(ordered_ops, *given).run(*given, backend="reference"), ordered_ops(*given))


def test_the_gradient_of_an_embedding_adds_up_equal_rows():
    def loss(table, tokens):
        return F.cross_entropy(F.embedding(tokens, table), tokens)

    [table], tokens = drawn((5, 6)), torch.tensor([1, 3, 3, 0])
    f = wb.from_torch(loss, table, tokens, backward=True)
    expected = torch.autograd.grad(loss(table.requires_grad_(), tokens), table)
    assert_same(f.run(table, tokens, torch.tensor(1.0), backend="reference"), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rms_norm_returns_torch_tensors_for_torch_inputs(dtype):
    f, name = wb.Fusion(), str(dtype).removeprefix("torch.")
    f.output(wb.rms_norm(f.input("x", ("N", 8), name), f.input("weight", (8,), name), 1e-3))
    x, weight = drawn((3, 8), (8,), dtype=dtype)
    torch.testing.assert_close(f.run(x, weight, backend="cpu"), [F.rms_norm(x, (8,), weight, 1e-3)])


def test_what_is_changed_in_place_is_changed_by_the_fusion_too():
    def step(norm, x, total):
        total += x
        return norm(x), total

    ours, theirs = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    x, total = drawn((5, 3), (5, 3))
    f = wb.from_torch(lambda x, total: step(ours, x, total), x, total)
    wb.from_torch(ours, x, backward=True)
    assert ours.num_batches_tracked == 0
    expected = step(theirs, x, total.clone())
    assert_same(f.run(x, total, backend="reference"), expected)
    assert_same([total, *ours.buffers()], [expected[1], *theirs.buffers()])


def test_a_function_may_take_gradients_itself():
    def gradients(x, w, seed):
        _, pull_back = torch.func.vjp(lambda x, w: F.rms_norm(x, (8,), w).softmax(0)[:, 2:], x, w)
        return pull_back(seed)

    given = drawn((3, 8), (8,), (3, 6))
    assert_same(wb.from_torch(gradients, *given).run(*given, backend="reference"), gradients(*given))


def test_a_call_that_would_take_another_branch_is_refused_even_after_saving():
    def scaled(x, factor):
        return x * factor if x.shape[0] > 1 else x

    f = wb.from_torch(scaled, torch.ones(4), 3.0)
    assert_same(f.run(torch.ones(2), 3.0, backend="reference"), torch.full([2], 3.0))
    with pytest.raises(wb.Error, match=r"factor was 3\.0 when"):
        f.run(torch.ones(2), 5.0)
    for each in (f, copy.deepcopy(f), read_back(f, "python")):
        with pytest.raises(wb.Error, match="only where 1 < x_0, but here x_0 is 1"):
            each.run(torch.ones(1))


def test_a_condition_may_compute_with_floats_as_that_of_attention_does():
    def attention(q, k):
        return F.scaled_dot_product_attention(q, k, k) if q.shape[0] / 2 > 1 else q

    f = wb.from_torch(attention, *drawn((4, 4), (5, 4)))
    given = drawn((3, 6), (2, 6))
    assert_same(f.run(*given, backend="reference"), attention(*given))
    with pytest.raises(wb.Error, match="q_0 is 2"):
        f.run(*drawn((2, 6), (2, 6)))


def test_an_argument_that_overlaps_an_updated_one_is_refused():
    x = torch.ones(4)
    f = wb.from_torch(lambda x, y: x.add_(1) * y, x, x)
    assert "f" not in {tensor.name for tensor in f.tensors}
    assert_same(f.run(x[::2], x[1::2], backend="reference"), torch.full([2], 2.0))
    with pytest.raises(wb.Error, match="updates x in place, and y overlaps it"):
        f.run(x, x)


def test_an_input_whose_negation_is_still_pending():
    f = wb.Fusion()
    f.output(f.input("x", (1,)) * 2)
    assert_same(f.run(torch.tensor([1 + 3j]).conj().imag, backend="reference"), torch.tensor([-6.0]))


def test_no_backward_pass_without_a_differentiable_output():
    with pytest.raises(wb.Error, match="No output of the function is differentiable"):
        wb.from_torch(torch.argmax, torch.ones(3), backward=True)


def test_a_call_in_which_a_squeeze_would_drop_another_axis_is_refused():
    f = wb.from_torch(lambda x: x.squeeze(0) * 2, torch.ones(3, 4))
    assert_same(f.run(torch.ones(2, 1), backend="reference"), torch.full([2, 1], 2.0))
    with pytest.raises(wb.Error, match="only where x_0 != 1"):
        f.run(torch.ones(1, 4))


def test_an_update_of_what_may_be_a_view_or_a_copy_needs_the_traced_layout():
    def doubled(x):
        return x.reshape(-1).mul_(2)

    f, x = wb.from_torch(doubled, torch.ones(3, 4)), torch.ones(2, 3)
    f.run(x, backend="reference")
    assert_same([x], torch.full([2, 3], 2.0))
    for transposed in (x.T, x.numpy().T):
        with pytest.raises(wb.Error, match=r"x must be dense, with its axes in the memory order \[0, 1\]"):
            f.run(transposed)
    with pytest.raises(wb.Error, match="x must be dense"):
        wb.from_torch(doubled, x[:, :2])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.view(torch.int32), "cannot reinterpret the bits"),
        (lambda x: x * x.sum().item(), r"without \.item\(\)"),
        (
            lambda x: torch.fft.rfft(x).abs(),
            r"support the op aten._fft_r2c, .* line \d+ of test_from_torch.py, `.*rfft",
        ),
        (lambda x: torch.linalg.inv(x.view(2, 2)), r"support the op aten.linalg_inv_ex, .* line \d+"),
        (torch.nn.Dropout(0.1), r"random numbers. Call .eval\(\)"),
        (lambda x: x if x.sum() > 0 else -x, r"line \d+ of test_from_torch.py.* Use torch.where"),
    ],
)
def test_what_cannot_be_traced_is_named_with_its_line(function, message):
    with pytest.raises(wb.Error, match=message):
        wb.from_torch(function, torch.ones(4))
