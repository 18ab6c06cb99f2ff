"""How many threads the CPU kernels use, and on which instruction set."""

import os
import platform
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import fastnn as nn
from devices import cpu_setting
from fastnn import _cpu, _runtime, ops
from processes import attempt, linux_only, needs_openmp, run

COUNT = "print(nn.get_num_threads())"
# Prints how many threads some work starts.
STARTED = """
def started(work):
    before = len(os.listdir("/proc/self/task"))
    work()
    print(len(os.listdir("/proc/self/task")) - before)

large = np.ones((600, 600), np.float32)
"""


@needs_openmp
def test_the_count_can_be_set():
    with cpu_setting():
        for count in 3, 1, np.int64(2):
            nn.set_num_threads(count)
            assert nn.get_num_threads() == count


@pytest.mark.parametrize("count", [0, -1, 10**6, 2**70, 1.5, "2", None, True])
def test_a_bad_count_is_refused(count):
    before = nn.get_num_threads()
    with pytest.raises((TypeError, ValueError), match="the thread count must be"):
        nn.set_num_threads(count)
    assert nn.get_num_threads() == before


@linux_only
@needs_openmp
def test_the_default_is_the_processors_that_may_be_used():
    allowed = len(os.sched_getaffinity(0))
    assert int(run(COUNT)) == min(allowed, _runtime.cgroup_cpus() or allowed)
    assert run(COUNT, "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])") == "1"


@linux_only
@needs_openmp
@pytest.mark.parametrize("count", [1, 3])
def test_omp_num_threads_sets_how_many_run(count):
    code = STARTED + f"started(lambda: ops.matmul(large, large)); {COUNT}"
    assert run(code, OMP_NUM_THREADS=str(count)).split() == [str(count - 1), str(count)]


@linux_only
@needs_openmp
def test_small_calls_stay_on_one_thread():
    code = """
def small():
    x = large[:8, :8].copy()
    ops.matmul(x, x), ops.relu(x), ops.softmax(x), ops.mse(x, x), ops.bias_add_backward(x)
    model = nn.Sequential([nn.Dense(8, "relu"), nn.Dense(8)])
    model.compile("adam", "mse")
    model.fit(x, x, verbose=0), model.predict(x)

nn.set_num_threads(3)
started(small)
started(lambda: ops.matmul(large, large))
"""
    assert run(STARTED + code).split() == ["0", "2"]


@needs_openmp
def test_a_quota_lowers_the_default_and_an_explicit_setting_wins():
    code = f"_cpu.set_cpu_quota(1); {COUNT}; nn.set_num_threads(3); {COUNT}"
    assert run(code).split() == ["1", "3"]
    assert run(f"_cpu.set_cpu_quota(1); {COUNT}", OMP_NUM_THREADS="3") == "3"


@needs_openmp
def test_the_quota_that_is_found_is_applied_and_never_raises_the_default():
    code = """
        from fastnn import _runtime
        before = nn.get_num_threads()
        for quota in 1, before:
            _runtime.cgroup_cpus = lambda: quota
            _runtime.configure()
            assert nn.get_num_threads() == quota
        _cpu.set_cpu_quota(5000)
        print(nn.get_num_threads() <= os.cpu_count())
    """
    assert run(code) == "True"


V1 = "4:memory:/job\n3:cpu,cpuacct:/job\n2:cpuset:/other\n"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "1000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "200000 50000\n"}, 4),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/a/b\n", {"a/cpu.max": "300000 100000\n", "a/b/cpu.max": "max 100000\n"}, 3),
        ("0::/a/b\n", {"a/cpu.max": "300000 100000\n", "a/b/cpu.max": "100000 100000\n"}, 1),
        ("0::/a\n", {"b/cpu.max": "100000 100000\n"}, None),
        ("0::/pod:name\n", {"pod:name/cpu.max": "150000 100000\n"}, 2),
        ("0::/seen/from/the/host\n", {"cpu.max": "150000 100000\n"}, 2),
        (V1, v1("cpu/job", 150000), 2),
        (V1, v1("cpu", 250000), 3),
        (V1, v1("cpu/job", -1) | v1("cpu/other", 100000), None),
        ("0::/\n", {"cpu.max": ""}, None),
        (None, {"cpu.max": "150000 100000\n"}, None),
    ],
)
def test_reading_a_containers_quota(tmp_path, membership, files, expected):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _runtime.cgroup_cpus(str(tmp_path / "membership"), str(tmp_path)) == expected


@linux_only
@needs_openmp
@pytest.mark.parametrize("setting", ["", "nn.set_num_threads(3)"], ids=["environment", "explicit"])
def test_threadpoolctl_limits_the_threads_for_a_while(setting):
    code = f"""
import threadpoolctl
{setting}
with threadpoolctl.threadpool_limits(1):
    started(lambda: ops.matmul(large, large))
    {COUNT}
{COUNT}
"""
    assert run(STARTED + code, OMP_NUM_THREADS="4").split() == ["0", "1", "3" if setting else "4"]


@needs_openmp
def test_threadpoolctl_finds_the_runtime():
    assert "openmp" in [pool["user_api"] for pool in threadpoolctl.threadpool_info()]


@needs_openmp
def test_a_setting_holds_for_other_python_threads():
    code = """
        nn.set_num_threads(5)
        thread = threading.Thread(target=lambda: print(nn.get_num_threads()))
        thread.start()
        thread.join()
    """
    assert run(code) == "5"


@needs_openmp
@pytest.mark.parametrize("limit", [{"OMP_THREAD_LIMIT": "2"}, {"OMP_DYNAMIC": "true"}], ids=str)
def test_a_team_smaller_than_was_asked_for_gives_the_same_bits(limit):
    code = """
        from workloads import threaded_work
        nn.set_num_threads(1)
        expected = threaded_work()
        nn.set_num_threads(5)
        print(threaded_work() == expected)
    """
    assert run(code, **limit) == "True"


def test_importing_and_training_set_no_environment_variable():
    code = """
        from workloads import threaded_work
        threaded_work()
        getenv = ctypes.CDLL(None).getenv
        names = b"OMP_NUM_THREADS OMP_WAIT_POLICY OMP_PROC_BIND GOMP_SPINCOUNT KMP_BLOCKTIME"
        print(before == os.environ and not any(map(getenv, names.split())))
    """
    assert run(code, "import ctypes, os; before = dict(os.environ)") == "True"


@linux_only
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_the_instruction_sets_are_those_that_the_processor_reports():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    isas = _cpu.supported_isas()
    assert ("avx2" in isas) == ({"avx2", "fma"} <= flags)
    assert ("avx512" in isas) == ({"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= flags)
    widest = "avx512" if "avx512" in isas else "avx2" if "avx2" in isas else isas[0]
    assert run("print(_cpu.get_isa())") == widest


@pytest.mark.parametrize("isa", _cpu.supported_isas())
def test_fastnn_isa_forces_an_instruction_set(isa):
    assert run("print(_cpu.get_isa())", FASTNN_ISA=isa) == isa


def test_an_instruction_set_that_cannot_run_is_refused():
    result = attempt("", FASTNN_ISA="avx9000")
    assert result.returncode == 1
    assert "FASTNN_ISA is 'avx9000'" in result.stderr
    assert all(isa in result.stderr.splitlines()[-1] for isa in _cpu.supported_isas())
    before = _cpu.get_isa()
    with pytest.raises(ValueError, match="avx9000"):
        _cpu.set_isa("avx9000")
    assert _cpu.get_isa() == before


@pytest.mark.skipif("avx2" not in _cpu.supported_isas(), reason="needs AVX2")
def test_the_choice_reaches_the_kernels():
    """Only a fused multiply-add keeps the last bit of (1 + 2^-12)^2, and the baseline has none."""
    a, b = np.zeros((2, 64, 64), np.float32)
    a[:, 0], b[0], a[:, 1], b[1] = -1, 1, 1 + 2.0**-12, 1 + 2.0**-12
    for isa in _cpu.supported_isas():
        with cpu_setting(isa):
            assert (ops.matmul(a, b) == 2.0**-11 + 2.0**-24 * isa.startswith("avx")).all()
