"""The first convolution and its gradient.

A *block* is 4x4 pixels by 4 frames. Few pixels are black, but most equal the same pixel of the frame before. So the inputs are
those changes, which are mostly zeros, and the weights are summed to match.

Nearly every block serves at all four taps, so ``weight`` has a row for each pixel, with the outputs of one tap after another.
A window names 2x3 blocks, and gives the outputs at two neighbouring places: the 64 channels that the next layer works on.
"""

import numpy as np

from sb3_novelty.kernels.compiling import inlined
from sb3_novelty.kernels.matrices import sparse_product, transposed
from sb3_novelty.kernels.simd import add, aligned, load, relu, store, zeroed

_OUTPUTS, _TAPS, _PIXELS = 32, 4, 64
_WIDTH = (0,) * _OUTPUTS
# In a block's (row, frame, column) order, the same pixel of the frame before is this far back.
_BACK = 4


@inlined
def changes_of(blocks: np.ndarray) -> np.ndarray:
    """Each uint8 pixel minus the one that is ``_BACK`` before it, over 255."""
    changes = aligned(len(blocks), blocks.shape[1])
    for block in range(len(blocks)):
        for pixel in range(_BACK):
            changes[block, pixel] = np.float32(blocks[block, pixel]) * np.float32(1 / 255)
        for pixel in range(_BACK, _PIXELS):
            change = np.int32(blocks[block, pixel]) - np.int32(blocks[block, pixel - _BACK])
            changes[block, pixel] = np.float32(np.int32(change)) * np.float32(1 / 255)
    return changes


@inlined
def forward(changes: np.ndarray, windows: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Each window's outputs, after their ReLU. ``weight`` is overwritten."""
    # A change is a part of every later pixel in its chain.
    for pixel in range(_PIXELS - _BACK - 1, -1, -1):
        for output in range(weight.shape[1]):
            weight[pixel, output] += weight[pixel + _BACK, output]
    products, out = aligned(len(changes), weight.shape[1]), aligned(len(windows), 2 * len(bias))
    sparse_product(changes, weight, products)
    for place in range(2 * len(windows)):
        total = load(bias, 0, _WIDTH)
        for tap in range(_TAPS):
            total = add(total, load(products, _product_at(windows, place, tap), _WIDTH))
        store(out, place * _OUTPUTS, relu(total))
    return out


@inlined
def weight_gradient(changes: np.ndarray, windows: np.ndarray, out_grad: np.ndarray) -> np.ndarray:
    size = _TAPS * out_grad.shape[1] // 2
    products_grad, weight_grad = zeroed(len(changes), size), aligned(changes.shape[1], size)
    for place in range(2 * len(windows)):
        for tap in range(_TAPS):
            at = _product_at(windows, place, tap)
            store(products_grad, at, add(load(products_grad, at, _WIDTH), load(out_grad, place * _OUTPUTS, _WIDTH)))
    sparse_product(transposed(changes), products_grad, weight_grad)
    for pixel in range(_BACK, _PIXELS):
        for output in range(size):
            weight_grad[pixel, output] += weight_grad[pixel - _BACK, output]
    return weight_grad


@inlined
def _product_at(windows: np.ndarray, place: int, tap: int) -> int:
    return (windows[place // 2, 3 * (tap // 2) + tap % 2 + place % 2] * _TAPS + tap) * _OUTPUTS
