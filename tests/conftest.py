import os
import signal

import pytest
import torch as th

# Two threads stall each other whenever anything else wants a core. The kernels' own tests ask for two.
os.environ["OMP_NUM_THREADS"] = "1"
th.set_num_threads(1)
# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=[1, 2])
def threads(request):
    th.set_num_threads(request.param)
    yield request.param
    th.set_num_threads(1)
