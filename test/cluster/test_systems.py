"""The README's two commands on fresh systems, and the build with other compilers and libraries."""

import os
import re
import shutil

import pytest
from dockerfile import Stage
from tools import BIN, ROOT, require, run, summary

CTEST = ["ctest", "--parallel", "3", "--output-on-failure", "--no-tests=error", "--test-dir"]


def check_takes_the_tuned_path(easgd):
    """`easgd` runs the program with oneDNN's log on."""
    assert easgd("devices").splitlines()[0] == run(BIN / "easgd", "devices").splitlines()[0]
    for model in ("mlp", "cnn"):
        log = easgd(f"bench step configs/fashion_{model}.yaml --repeats=1")
        kernels = re.findall(r",exec,cpu,(?:convolution|matmul|inner_product),([^,]+),", log)
        assert kernels and not [each for each in kernels if "ref" in each], log


@pytest.mark.parametrize("release", ["bookworm", "trixie"], ids=["debian_12", "debian_13"])
def test_the_readme_on_a_bare_debian(bare_root, room, release):
    folder, cache = room
    stage = Stage(bare_root(release), folder / "root", cache)
    stage.copy_checkout("/src")
    stage.workdir = "/src"
    stage.run("./run demo")
    (run_dir,) = stage.inside("/src/runs").iterdir()
    assert summary(run_dir)["eval"]["accuracy"] > 0.87
    check_takes_the_tuned_path(lambda words: stage.run(f"DNNL_VERBOSE=1 build/bin/easgd {words}"))
    # Before the tests' own packages can make up for one that a plug-in lacks.
    stage.run("./run build && cmake --install build --prefix /installed")
    stage.run("cmake -S examples/adagrad_wrapper -B /plugin -DCMAKE_PREFIX_PATH=/installed")
    stage.run("cmake --build /plugin")
    assert "100% tests passed" in stage.run("./run test")


def from_conda_forge(name, *packages):
    """It is kept, with what was built against it, for the next time."""
    require("micromamba")
    prefix = BIN.parent / "conda-forge" / name
    verb = "install" if prefix.exists() else "create"
    run("micromamba", verb, "-qy", "-p", prefix, "-c", "conda-forge", *packages)
    return prefix


def test_the_newest_compiler_and_libraries():
    # A fresh environment has the newest that the file allows. An update would ignore its bounds.
    shutil.rmtree(BIN.parent / "conda-forge/newest", ignore_errors=True)
    prefix = from_conda_forge("newest", "--file", ROOT / "third_party/conda-forge.yml")
    for headers in ("protozero", "stb"):  # They are not in that file, nor is D3.
        shutil.copytree(f"/usr/include/{headers}", prefix / "include" / headers, dirs_exist_ok=True)
    inside, build = ["micromamba", "run", "-p", prefix], prefix / "build"
    only_its_own = ["-DCMAKE_IGNORE_PREFIX_PATH=/usr;/", "-DEASGD_CUDA=OFF", "-DEASGD_WERROR=ON"]
    script = "-Dd3_SCRIPT=/usr/share/javascript/d3/d3.min.js"
    no_others = os.environ | {"PKG_CONFIG_LIBDIR": str(prefix / "lib/pkgconfig")}
    run(*inside, "cmake", "-S", ROOT, "-B", build, "-GNinja", *only_its_own, script, env=no_others)
    run(*inside, "cmake", "--build", build, "--parallel", os.cpu_count())
    libraries = run("ldd", build / "lib/libeasgd.so")
    for name in ("dnnl", "fmt", "hwy", "zmq", r"stdc\+\+"):
        assert re.search(f"lib{name}.* => {prefix}/", libraries), libraries
    verbose = os.environ | {"DNNL_VERBOSE": "1"}
    check_takes_the_tuned_path(
        lambda words: run(build / "bin/easgd", *words.split(), cwd=ROOT, env=verbose)
    )
    assert "100% tests passed" in run(*inside, *CTEST, build)


def test_cuda_12():
    """The module, as nvcc 12 builds it and as the stand-in runs it with those headers."""
    toolkit = ["cuda-version=12.0", "cuda-nvcc-impl", "libcublas-dev", "cudnn=9", "nccl"]
    prefix = from_conda_forge("cuda-12", *toolkit)
    build = prefix / "build"
    settings = [f"-DCUDAToolkit_ROOT={prefix}", "-DEASGD_WERROR=ON"]
    run("cmake", "-S", ROOT, "-B", build, "-GNinja", *settings)
    targets = ["easgd_cuda", "stand_in_plain"]
    run("cmake", "--build", build, "--parallel", os.cpu_count(), "--target", *targets)
    module = build / "lib/libeasgd_cuda.so"
    assert "libcublas.so.12" in run("ldd", module)
    # conda-forge's NCCL needs conda-forge's C++ library.
    env = os.environ | {"LD_PRELOAD": str(prefix / "lib/libstdc++.so.6")}
    devices = run(BIN / "easgd", "devices", env=env | {"EASGD_CUDA_MODULE": str(module)})
    assert "/device:GPU:0" in devices or "no NVIDIA driver for CUDA 12" in devices
    stand_in = {"EASGD_CUDA_MODULE": str(build / "test/cuda/libstand_in_plain.so")}
    tests = run(BIN / "easgd-tests", "[cuda]~*plug-in*", env=env | stand_in)
    assert "All tests passed" in tests and "SKIPPED" not in tests
