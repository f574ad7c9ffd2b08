"""The first convolution and its gradient. Few pixels are black, so unlike the other layers it skips no inputs.

``pixels`` has a row for each distinct block, and a window names the block at each of its four taps. Nearly every block
serves at all four, so ``weight`` has a row for each pixel, with the outputs of one tap after another.
"""

import numpy as np

from sb3_novelty.kernels.compiling import inlined
from sb3_novelty.kernels.matrices import add_product_of_columns, transposed
from sb3_novelty.kernels.simd import add, aligned, load, relu, store, zeroed

_OUTPUTS, _TAPS, _PIXELS = 32, 4, 64
_WIDTH = (0,) * _OUTPUTS
_BLOCKS_IN_CACHE = 64
_IN_ORDER = np.arange(max(_PIXELS, _BLOCKS_IN_CACHE), dtype=np.uint32)


@inlined
def forward(pixels: np.ndarray, windows: np.ndarray, weight: np.ndarray, bias: np.ndarray, register: tuple) -> np.ndarray:
    """Each window's outputs, after their ReLU."""
    products, out = zeroed(len(pixels), weight.shape[1]), aligned(len(windows), weight.shape[1] // _TAPS)
    add_product_of_columns(pixels, _IN_ORDER.copy(), weight, products, register + register)
    for window in range(len(windows)):
        total = load(bias, 0, _WIDTH)
        for tap in range(_TAPS):
            total = add(total, load(products, (windows[window, tap] * _TAPS + tap) * _OUTPUTS, _WIDTH))
        store(out, window * _OUTPUTS, relu(total))
    return out


@inlined
def weight_gradient(pixels: np.ndarray, windows: np.ndarray, out_grad: np.ndarray, register: tuple) -> np.ndarray:
    size = _TAPS * out_grad.shape[1]
    products_grad, weight_grad, in_order = zeroed(len(pixels), size), zeroed(pixels.shape[1], size), _IN_ORDER.copy()
    for window in range(len(windows)):
        for tap in range(_TAPS):
            at = (windows[window, tap] * _TAPS + tap) * _OUTPUTS
            store(products_grad, at, add(load(products_grad, at, _WIDTH), load(out_grad, window * _OUTPUTS, _WIDTH)))
    for first in range(0, len(pixels), _BLOCKS_IN_CACHE):
        some = transposed(pixels[first : first + _BLOCKS_IN_CACHE])
        add_product_of_columns(some, in_order[: some.shape[1]], products_grad[first:], weight_grad, register + register)
    return weight_grad
