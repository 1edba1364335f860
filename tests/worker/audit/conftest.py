import json
import sys

import pytest

from tests.support import ROOT, dtprobe, package, run


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    package("torch")
    if request.param == "cuda" and not dtprobe("list", "-d", "gpu", "--json").json["devices"]:
        pytest.skip("needs a GPU")
    return request.param


def printed_by(module, device):
    done = run([sys.executable, "-m", f"tests.worker.audit.{module}", device], cwd=ROOT)
    assert done.code == 0, done.err
    return json.loads(done.out)


@pytest.fixture(scope="session")
def reports(device):
    return printed_by("run_programs", device)


@pytest.fixture(scope="session")
def kernels(device):
    return printed_by("kernels", device)
