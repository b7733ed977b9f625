import ast
import copy
import inspect
import os
import subprocess
import sys
import tarfile

import einops
import pytest
import torch

from annotator.models.mcitrack.modeling.kernels import CudaKernels, load_cuda_kernels
from tests.support.requirements import require


@pytest.fixture
def fetch_source_archive(cache):
    """Return a function that downloads a package's sources once, into pytest's cache."""

    def fetch_archive(package, version):
        directory = cache.mkdir(f"{package}-{version}")
        if not any(directory.glob("*.tar.gz")):
            command = [sys.executable, "-m", "pip", "download", f"{package}=={version}"]
            options = ["--no-deps", "--no-build-isolation", "--no-binary=:all:", "--retries=1"]
            skip_build = {"MAMBA_SKIP_CUDA_BUILD": "TRUE", "CAUSAL_CONV1D_SKIP_CUDA_BUILD": "TRUE"}
            result = subprocess.run(
                [*command, *options, "--dest", directory],
                env=os.environ | skip_build,
                capture_output=True,
                text=True,
            )
            require(result.returncode == 0, f"cannot download {package}: {result.stderr}")
        (archive_path,) = directory.glob("*.tar.gz")
        return archive_path

    return fetch_archive


def assert_kernels_match_torch(layer, kernels, device):
    torch_layer, kernel_layer = copy.deepcopy(layer).to(device), copy.deepcopy(layer).to(device)
    kernel_layer.mixer.kernels = kernels
    torch.manual_seed(0)
    state = torch.zeros(2, 196, 768, 16, device=device)
    with torch.inference_mode(), torch.backends.cudnn.flags(allow_tf32=False):
        for _ in range(2):
            context, original_state = torch.randn(2, 196, 384, device=device), state.clone()
            actual = kernel_layer(context, state)
            assert torch.equal(state, original_state)
            expected = torch_layer(context, state)
            torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
            _, state = expected


def load_reference_function(archive_path, file_name, kernel_name):
    """Return a kernel's reference function, behind the kernel's own signature.

    Only the two functions are compiled, because importing either package needs CUDA.
    """
    with tarfile.open(archive_path) as archive:
        (member,) = (member for member in archive if member.name.endswith(file_name))
        module = ast.parse(archive.extractfile(member).read())
    names = kernel_name, f"{kernel_name.removesuffix('_fn')}_ref"
    module.body = [node for node in module.body if getattr(node, "name", "") in names]
    namespace = {"torch": torch, "F": torch.nn.functional, **vars(einops)}
    exec(compile(module, file_name, "exec"), namespace)
    kernel, reference = map(namespace.get, names)
    signature = inspect.signature(kernel)
    return lambda *args, **kwargs: reference(**signature.bind(*args, **kwargs).arguments)


@pytest.mark.slow
def test_kernel_calls_match_packages_reference_functions(t224_model, fetch_source_archive):
    kernels = CudaKernels(
        load_reference_function(
            fetch_source_archive("causal-conv1d", "1.7.0"),
            "causal_conv1d/causal_conv1d_interface.py",
            "causal_conv1d_fn",
        ),
        load_reference_function(
            fetch_source_archive("mamba-ssm", "2.3.2.post1"),
            "ops/triton/selective_state_update.py",
            "selective_state_update",
        ),
    )
    assert_kernels_match_torch(t224_model.neck.layers[0], kernels, "cpu")


def test_installed_kernels_match_torch(t224_model):
    kernels = torch.cuda.is_available() and load_cuda_kernels()
    if not kernels:
        pytest.skip("needs CUDA and the mamba extra")
    assert_kernels_match_torch(t224_model.neck.layers[0], kernels, "cuda")
