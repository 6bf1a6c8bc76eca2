import os
from pathlib import Path

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported.


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("PCCORE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set PCCORE_TEST_DATA to the folder of real data sets")
    return Path(folder)


@pytest.fixture(params=["cpu", "torch"])
def backend(request):
    import pccore as pc

    with pc.backend(request.param):
        yield request.param


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def pytest_collection_modifyitems(config, items):
    if not torch.cuda.is_available():
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("gpu")])
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]
