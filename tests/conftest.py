import os
import random
import signal

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.utils import set_random_seed

# Two threads stall each other whenever anything else wants a core. The kernels' own tests ask for two.
os.environ["OMP_NUM_THREADS"] = "1"
th.set_num_threads(1)
# A shell starts a background job with Ctrl-C ignored, as nohup does with SIGHUP, and some tests send those.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def fix_chance(name):
    """What a test or fixture leaves unseeded still plays out the same on every run, whatever ran before it."""
    entropy = random.Random(name)
    set_random_seed(entropy.getrandbits(32))
    # Unseeded envs and spaces take their entropy from here.
    np.random.bit_generator.randbits = entropy.getrandbits


def pytest_fixture_setup(fixturedef):
    fix_chance(fixturedef.argname)


def pytest_runtest_call(item):
    fix_chance(item.name)


@pytest.fixture(autouse=True)
def one_thread_afterwards():
    yield
    th.set_num_threads(1)


@pytest.fixture(params=[1, 2])
def threads(request):
    th.set_num_threads(request.param)
    return request.param


@pytest.fixture
def exact_float32(monkeypatch):
    """By default, torch lets a GPU's convolutions round their inputs to TF32."""
    monkeypatch.setattr(th.backends.cudnn, "allow_tf32", False)


@pytest.fixture(
    params=["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU"))]
)
def device(request, exact_float32):
    return request.param
