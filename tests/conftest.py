import os

import pytest
import torch as th

# Two threads stall each other whenever anything else wants a core. The kernels' own tests ask for two.
os.environ["OMP_NUM_THREADS"] = "1"
th.set_num_threads(1)


@pytest.fixture(params=[1, 2])
def threads(request):
    th.set_num_threads(request.param)
    yield request.param
    th.set_num_threads(1)
