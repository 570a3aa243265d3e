"""Kernels on batches of images, to be timed with channels last and with contiguous inputs."""

import workbench as wb

CHANNELS_LAST = [0, 2, 3, 1]
FEATURES, COLOURS = (32, 64, 56, 56), (32, 3, 224, 224)


def bias_relu(f, x):
    return wb.relu(x + f.input("bias", (1, FEATURES[1], 1, 1)))


def batch_norm(f, x):
    mean = wb.mean(x, [0, 2, 3], keep_dim=True)
    return (x - mean) * wb.rsqrt(wb.mean(x * x, [0, 2, 3], keep_dim=True) - mean * mean + 1e-5)


# Each kernel's definition, with the shapes of its images.
KERNELS = {
    "bias_relu": (bias_relu, [FEATURES]),
    "residual": (lambda f, x, y: x * 0.5 + y, [FEATURES] * 2),
    "batch_norm": (batch_norm, [FEATURES]),
    "rgb_pad": (lambda f, x: wb.pad(x, [1, 1, 1, 1]), [COLOURS]),
    "rgb_cat_c": (lambda f, x, y: wb.cat([x, y], 1), [COLOURS] * 2),
    "rgb_cat_w": (lambda f, x, y: wb.cat([x, y], 3), [COLOURS] * 2),
    "rgb_softmax_c": (lambda f, x: wb.softmax(x, 1), [COLOURS]),
    "rgb_softmax_w": (lambda f, x: wb.softmax(x, 3), [COLOURS]),
}


def image_fusion(name, order):
    (define, shapes), f = KERNELS[name], wb.Fusion()
    f.output(define(f, *(f.input(f"image{n}", shape, order=order) for n, shape in enumerate(shapes))))
    return f
