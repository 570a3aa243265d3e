"""Three kernels of a Llama block in PyTorch, at the sizes of the 7B model with 2,048 tokens."""

import torch

TOKENS, HIDDEN, HEADS, INTERMEDIATE = 2048, 4096, 32, 11008
HEAD = HIDDEN // HEADS


def rms_norm(hidden, weight):
    variance = hidden.float().pow(2).mean(-1, keepdim=True)
    return weight * (hidden.float() * torch.rsqrt(variance + 1e-6)).to(hidden.dtype)


def rope(q, cos, sin):
    first, second = q.chunk(2, dim=-1)
    return q * cos + torch.cat([-second, first], dim=-1) * sin


def swiglu(gate, up):
    return torch.nn.functional.silu(gate) * up


# Each function, with the shapes of its arguments.
KERNELS = {
    "rms_norm": (rms_norm, [(1, TOKENS, HIDDEN), (HIDDEN,)]),
    "rope": (rope, [(1, HEADS, TOKENS, HEAD), (TOKENS, HEAD), (TOKENS, HEAD)]),
    "swiglu": (swiglu, [(1, TOKENS, INTERMEDIATE)] * 2),
}
