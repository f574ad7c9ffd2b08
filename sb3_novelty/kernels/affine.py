"""A dense layer on a few samples, where the time goes into reading the weights and a zero input skips a row of them."""

import numpy as np

from sb3_novelty.kernels.compiling import kernel

_BAND = 168


@kernel(nogil=True)
def affine(inputs: np.ndarray, weight: np.ndarray, start: np.ndarray, relu: bool) -> np.ndarray:
    """``start + inputs @ weight``, where ``start`` has one row, or one for each sample.

    :param relu: Take negative inputs as 0.
    """
    out = np.empty((len(inputs), weight.shape[1]), np.float32)
    for sample in range(len(inputs)):
        for column in range(weight.shape[1]):
            out[sample, column] = start[sample % len(start), column]
    rows, scales = np.empty(_BAND + 4, np.uint32), np.empty(_BAND + 4, np.float32)
    # A band of weights at a time, which then stays in the cache for all the samples.
    for top in range(0, len(weight), _BAND):
        for sample in range(len(inputs)):
            _add_rows(inputs[sample, top : top + _BAND], weight[top:], relu, rows, scales, out[sample])
    return out


@kernel(fastmath={"contract"})
def _add_rows(
    inputs: np.ndarray, weight: np.ndarray, relu: bool, rows: np.ndarray, scales: np.ndarray, out: np.ndarray
) -> None:
    count = 0
    for row in range(len(inputs)):
        rows[count], scales[count] = row, inputs[row]
        count += not (inputs[row] <= 0 if relu else inputs[row] == 0)
    for padding in range(count, count + 4):
        rows[padding], scales[padding] = rows[0], 0
    # Four rows at a time, so that the sums are loaded and stored a quarter as often.
    for i in range(0, count, 4):
        a, b = weight[rows[i]], weight[rows[i + 1]]
        c, d = weight[rows[i + 2]], weight[rows[i + 3]]
        p, q, r, s = scales[i], scales[i + 1], scales[i + 2], scales[i + 3]
        for column in range(len(out)):
            out[column] += p * a[column] + q * b[column] + r * c[column] + s * d[column]
