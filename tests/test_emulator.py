"""The emulator's threads, memory, streams and graphs behave as CUDA documents them."""

import ctypes
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import emulator
from emulator import CudaError
from emulator.kernels import launch

pytestmark = [
    pytest.mark.sanitize,
    pytest.mark.skipif(os.environ.get("FASTNN_TEST_GPU") == "1", reason="the real CuPy is in use"),
]


@pytest.fixture
def cp():
    with emulator.configured():
        yield emulator.cupy()


def test_the_seed_decides_the_order_of_threads_and_blocks(cp):
    def order(seed):
        data = cp.zeros(1 + 8 * 32, "float32")
        with emulator.configured(seed=seed):
            launch("log_order", data, blocks=8)
            return data.get()[1:]

    assert_array_equal(np.sort(order(1)), np.arange(8 * 32))
    assert_array_equal(order(1), order(1))
    assert (order(1) // 32 != order(2) // 32).any()
    assert (order(1) % 32 != order(2) % 32).any()


def test_a_barrier_orders_shared_memory(cp):
    data = cp.arange(3 * 100, dtype="float32")
    launch("reverse", data, 1, blocks=3, threads=100)
    assert_array_equal(data.get().reshape(3, 100), np.arange(300).reshape(3, 100)[:, ::-1])


def test_a_warp_barrier_orders_shared_memory(cp):
    data = cp.arange(64, dtype="float32")
    launch("swap_in_warp", data, 1, threads=64)
    assert_array_equal(data.get(), np.arange(64) ^ 1)


def test_fresh_memory_is_nan(cp):
    assert np.isnan(cp.empty(5, "float64").get()).all()
    data = cp.zeros(64, "float32")
    launch("read_fresh_shared", data, blocks=2)
    assert np.isnan(data.get()).all()


@pytest.mark.parametrize("width", [8, 32])
def test_shuffles_and_votes(cp, width):
    data = cp.zeros((7, 32), "float32")
    launch("shuffles", data, width)
    broadcast, flipped, down, up, ballot, count, from_exited = data.get()
    lane = np.arange(32)
    assert_array_equal(broadcast, lane // width * width + 3)
    assert_array_equal(flipped, lane ^ 5)
    assert_array_equal(down, np.where(lane % width + 2 < width, lane + 2, lane))
    assert_array_equal(up, np.where(lane % width >= 2, lane - 2, lane))
    assert_array_equal(ballot, np.where(lane < 8, 1 << 2, 1 << 9))
    assert_array_equal(count[:20], 10)
    assert_array_equal(from_exited[:19], lane[1:20])
    assert np.isnan(from_exited[19])


def test_a_collective_sees_its_whole_warpgroup(cp):
    data = cp.arange(256, dtype="float32")
    launch("reverse_warpgroup", data, threads=256)
    assert_array_equal(data.get(), np.arange(256) ^ 127)


@pytest.mark.skipif(emulator.build.SANITIZER == "thread", reason="static shared memory is swapped")
def test_cooperative_blocks_meet_and_keep_their_own_shared_memory(cp):
    data = cp.arange(5 * 32, dtype="float32")
    launch("rotate_grid", data, blocks=5, cooperative=True)
    assert_array_equal(data.get(), np.roll(np.arange(160), -32) + np.arange(160) // 32)


def test_a_cluster_shares_its_memory(cp):
    data = cp.arange(8 * 32, dtype="float32")
    launch("rotate_cluster", data, 1, blocks=8, cluster=4)
    assert_array_equal(data.get().reshape(2, -1), np.roll(np.arange(256).reshape(2, -1), -32, 1))


def test_cooperative_blocks_may_spin(cp):
    data = cp.zeros(1, "float32")
    launch("spin", data, 3, blocks=3, cooperative=True)
    assert data.item() == 3


@pytest.mark.parametrize(
    ("name", "number", "shape", "message"),
    [
        ("spin", 3, {"blocks": 3}, "deadlock: 32 threads wait at a spin loop"),
        (
            "mismatch",
            0,
            {},
            "deadlock: 16 threads wait at __syncthreads; 16 threads wait at a warp",
        ),
        ("mismatch", 1, {}, "different __syncthreads"),
        ("reverse_warpgroup", 0, {"threads": 96}, "96 threads wait at a warpgroup's instruction"),
        ("rotate_grid", 0, {"blocks": 2}, "not cooperative"),
        ("rotate_cluster", 0, {"blocks": 2, "cluster": 2}, "a block that has exited"),
        ("add", 0, {"overlap": True}, "never waited"),
    ],
)
def test_a_fault_is_reported_by_the_next_wait(cp, name, number, shape, message):
    data = cp.zeros(256, "float32")
    launch(name, data, number, **shape)
    with pytest.raises(CudaError, match=message):
        data.get()
    data[...] = 0
    launch("add", data, 2)
    assert data.sum() == 64


@pytest.mark.skipif(emulator.build.SANITIZER == "address", reason="it would end the process")
def test_a_write_next_to_memory_is_reported(cp):
    data = cp.zeros(31, "float32")
    launch("log_order", data, threads=31)
    with pytest.raises(CudaError, match="outside an allocation"):
        data.get()
    for index in (-1, 256):
        launch("write_shared", data, index)
        with pytest.raises(CudaError, match="outside shared memory"):
            data.get()


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({"blocks": 0}, "invalid configuration"),
        ({"threads": 1025}, "invalid configuration"),
        ({"shared": 48 * 1024 + 1}, "too much dynamic shared memory"),
        ({"blocks": 3, "cluster": 2}, "cluster size"),
        ({"blocks": 16, "cluster": 16}, "cluster size"),
        ({"blocks": 9, "threads": 1024, "cooperative": True}, "too many blocks"),
    ],
)
def test_a_launch_beyond_the_limits_is_refused(cp, shape, message):
    with pytest.raises(CudaError, match=message):
        launch("add", cp.zeros(32, "float32"), **shape)


def test_a_kernel_takes_only_its_own_devices_memory(cp):
    with cp.cuda.Device(1):
        elsewhere = cp.zeros(32, "float32")
    for data in (elsewhere, np.zeros(32).ctypes.data):
        with pytest.raises(CudaError, match="outside this device's memory"):
            launch("add", data)


@pytest.mark.parametrize(("non_blocking", "seen"), [(False, 1), (True, 0)])
def test_the_legacy_stream_waits_for_blocking_streams_only(cp, non_blocking, seen):
    data = cp.zeros(32, "float32")
    with cp.cuda.Stream(non_blocking=non_blocking) as stream:
        launch("add", data, 1)
    assert data[0] == seen
    cp.cuda.Stream.null.wait_for(stream)
    assert data[0] == 1


def begin_capture(stream):
    emulator.call("cudaStreamBeginCapture", stream, 1)


def end_capture(stream):
    graph, runnable = ctypes.c_void_p(), ctypes.c_void_p()
    emulator.call("cudaStreamEndCapture", stream, ctypes.byref(graph))
    emulator.call("cudaGraphInstantiate", ctypes.byref(runnable), graph, ctypes.c_uint64(0))
    emulator.call("cudaGraphDestroy", graph)
    return runnable


def test_a_graph_runs_only_when_replayed(cp):
    data = cp.zeros(32, "float32")
    with cp.cuda.Stream() as stream:
        emulator.calls()
        begin_capture(stream)
        launch("add", data, 1)
        launch("add", data, 10)
        graph = end_capture(stream)
        assert data[0] == 0
        for _ in range(3):
            emulator.call("cudaGraphLaunch", graph, stream)
        emulator.call("cudaGraphExecDestroy", graph)
        assert data[0] == 33
    calls = [call for call in emulator.calls() if "stream" in call.details]
    assert [call.name for call in calls] == [
        "cudaStreamBeginCapture",
        *["cudaLaunchKernelEx"] * 2,
        "cudaStreamEndCapture",
        *["cudaGraphLaunch"] * 3,
    ]
    assert {call.details["stream"] for call in calls} == {str(stream.ptr)}
    assert calls[3].details["nodes"] == "2"


def test_the_legacy_stream_cannot_be_captured(cp):
    with pytest.raises(CudaError, match="cannot be captured"):
        begin_capture(cp.cuda.Stream.null)


@pytest.mark.parametrize(
    "offence",
    [
        lambda stream: stream.synchronize(),
        lambda stream: emulator.call("cudaDeviceSynchronize"),
        lambda stream: emulator.call("cudaFree", None),
        lambda stream: launch("add", 0),
    ],
)
def test_a_forbidden_call_spoils_the_capture(cp, offence):
    stream = cp.cuda.Stream()
    begin_capture(stream)
    with pytest.raises(CudaError, match="capturing"):
        offence(stream)
    with pytest.raises(CudaError, match="previous error during capture"):
        end_capture(stream)


def test_without_a_driver_the_count_stays_unwritten():
    count = ctypes.c_int(-7)
    with emulator.configured(driver=0), pytest.raises(CudaError) as raised:
        emulator.call("cudaGetDeviceCount", ctypes.byref(count))
    assert (raised.value.status, count.value) == (35, -7)


def test_device_arrays_stay_apart_from_numpy(cp):
    host = np.ones(3)
    array = cp.asarray(host)
    for mix in (np.asarray, lambda a: a + host, lambda a: host + a, lambda a: cp.isnan(host)):
        with pytest.raises(TypeError):
            mix(array)
    with pytest.raises(ValueError, match="cannot be used for fill"):
        array[...] = host
    assert isinstance((2 * array).sum(), cp.ndarray)
    assert array.__dlpack_device__() == (2, 0)


def test_views_share_memory_and_describe_it(cp):
    array = cp.zeros((4, 6), "float32")
    view = array[1:, ::2].T
    view += 1
    assert array.sum() == 9
    interface = view.__cuda_array_interface__
    assert interface["data"][0] == array.data.ptr + 24
    assert (interface["shape"], interface["strides"]) == ((3, 3), (8, 24))


def test_memory_runs_out_and_comes_back(cp):
    free, total = cp.cuda.Device().mem_info
    with emulator.configured(memory=total - free + 1000):
        first = cp.empty(600, "uint8")
        with pytest.raises(cp.cuda.memory.OutOfMemoryError):
            cp.empty(600, "uint8")
        del first
        assert cp.empty(600, "uint8").nbytes == 600
