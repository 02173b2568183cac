import json

import pytest

from flopwatch.hat import run_benchmark

pytestmark = pytest.mark.gpu

SOURCE = """
__device__ int place() {
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    return block * blockDim.x * blockDim.y * blockDim.z + thread;
}
#define KERNEL(name) extern "C" __global__ void name##__gpu__(int n, float a, float *x, float *y)

// It stops if its launch, its scalars or its arrays are not as promised.
KERNEL(strict) {
    int i = place();
    bool shaped = gridDim.y == 4 && gridDim.z == 2 && blockDim.y == 8 && blockDim.z == 2;
    bool fresh = x[i] != 0 && fabsf(y[i]) < 10;
    if (!shaped || !fresh || n != 16384 || a != 3) __trap();
    y[i] += a * x[i] + 100;
}
KERNEL(staged) {
    extern __shared__ float room[];
    int i = place();
    volatile float *mine = room + 16000 + threadIdx.x;
    *mine = x[i];
    y[i] += a * *mine + 100;
}
KERNEL(wrong) {
    int i = place();
    if (i < n - 1) y[i] += a * x[i] + 100;
}
KERNEL(wild) { y[(1LL << 40) + place()] = 1; }
KERNEL(spin) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
    while (now - start < 200000);
}
extern "C" void wrong(int n, float a, float *x, float *y) { wrong__gpu__<<<64, 256>>>(n, a, x, y); }
"""
ARGUMENTS = """[
{name="n", logical_type="element", declared_type="int", element_type="int", usage="input"},
{name="a", logical_type="element", declared_type="float", element_type="float", usage="input"},
{logical_type="runtime_array", declared_type="float*", element_type="float", usage="input", size="n"},
{logical_type="runtime_array", declared_type="float*", element_type="float", usage="input_output", size="n"},
]"""  # noqa: E501
LAUNCHES = {
    "strict": [8, 4, 2, 16, 8, 2],
    "staged": [64, 1, 1, 256, 1, 1],
    "wrong": [64, 1, 1, 256, 1, 1],
    "wild": [64, 1, 1, 256, 1, 1],
    "spin": [1, 1, 1, 1, 1, 1],
}
DIMS = ("--dim", "n=16384,a=3")


@pytest.fixture
def package(tmp_path):
    tables = [
        f"""[functions.{name}]
        name = "{name}"
        arguments = {ARGUMENTS}
        launches = "{name}__gpu__"
        [device_functions.{name}__gpu__]
        name = "{name}__gpu__"
        arguments = {ARGUMENTS}
        launch_parameters = {launch}
        dynamic_shared_mem_bytes = {2**16 if name == "staged" else 0}
        provider = "axpy.cu"
        runtime = "CUDA"
        """
        for name, launch in LAUNCHES.items()
    ]
    rest = 'target.required = {os = "linux", CPU = {}}\ndependencies.link_target = ""\n'
    (tmp_path / "axpy.cu").write_text(SOURCE)
    (tmp_path / "axpy.hat").write_text(rest + "".join(tables))
    return tmp_path / "axpy.hat"


def results(package):
    return {r["name"]: r for r in json.loads((package.parent / "r.json").read_text())["results"]}


def test_kernels_are_launched_as_described_and_checked(cli, package):
    # A few sets, so that each is used many times, and `strict` would see one that was not restored.
    done = cli(
        *("hat", package, *DIMS, "--functions", "staged", "wrong", "--against", "strict"),
        *("--input_sets_minimum_size_MB", 0.5, "--out", "r.json"),
    )
    found = results(package)
    assert done.returncode == 1, done.stdout + done.stderr
    assert [found[name]["status"] for name in ("strict", "staged")] == ["ok", "ok"], done.stdout
    assert found["staged"]["error"] < 1e-6
    assert found["strict"]["timer"] in {"cupti", "events"}
    assert len(found["strict"]["samples"]) > 8
    assert "[16383]" in found["wrong"]["reason"]


def test_a_kernel_that_faults_fails_alone(cli, package):
    done = cli("hat", package, *DIMS, "--functions", "wild", "staged", "--out", "r.json")
    found = results(package)
    assert "ILLEGAL_ADDRESS" in found["wild"]["reason"], done.stdout
    assert (found["staged"]["status"], found["staged"]["cache"]) == ("ok", "cold"), done.stdout


def test_a_kernel_of_known_length_reads_true(package):
    (timing,) = run_benchmark(package, False, 5, 0, gpu_id=0, functions=["spin"])
    assert timing.median_of_means == pytest.approx(200e-6, rel=0.05)
