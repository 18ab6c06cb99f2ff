"""Living in a process with others: fork, signals, the GIL, CPU flags and other OpenMP users."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastnn as nn
from devices import CPU, cpu_setting
from fastnn import _cpu, ops
from processes import linux_only, run
from reference import assert_close
from workloads import CASES, threaded_work

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")
SCHEDULES = ["sparse floats", "large layers", "narrow, large batches"]


@posix_only
def test_threaded_work_after_fork():
    code = """
        from workloads import threaded_work
        nn.set_num_threads(2)
        expected = threaded_work()

        def fork(depth):
            if (child := os.fork()) == 0:
                signal.alarm(120)  # so that a child that hangs does not outlive the test
                os._exit(int(threaded_work() != expected or (depth and fork(depth - 1))))
            return os.waitpid(child, 0)[1] != 0

        print(fork(1), threaded_work() == expected)
    """
    assert run(code) == "False True"


@posix_only
def test_fork_while_another_thread_trains():
    code = """
        from workloads import threaded_work
        nn.set_num_threads(2)
        expected, done = threaded_work(), threading.Event()
        a = np.ones((700, 700), np.float32)

        def keep_busy():
            while not done.is_set():
                ops.matmul(a, a)

        threading.Thread(target=keep_busy).start()
        time.sleep(0.05)
        if (child := os.fork()) == 0:
            signal.alarm(120)
            os._exit(int(threaded_work() != expected))
        done.set()
        print(os.waitpid(child, 0)[1])
    """
    assert run(code) == "0"


@posix_only
def test_a_child_forked_in_another_threads_epoch_gets_the_model_of_its_start():
    code = """
        from networks import assert_same_state, classifier, state, table
        model, (x, y), inside, forked = classifier(), table(), threading.Event(), threading.Event()

        def loss(y_true, y_pred):
            if len(y_true) < 32 and threading.current_thread() is fitter:  # the second step
                inside.set(), forked.wait()
            return y_pred**2, 2 * y_pred

        model.compile("adam", loss)
        before, fitter = state(model), threading.Thread(target=lambda: model.fit(x, y, verbose=0))
        fitter.start(), inside.wait()
        if (child := os.fork()) == 0:
            signal.alarm(120)
            assert_same_state(model, before)
            model.predict(x), model.fit(x, y, verbose=0)
            os._exit(0)
        forked.set(), fitter.join()
        print(os.waitpid(child, 0)[1], model.optimizer.iterations)
    """
    assert run(code) == "0 2"


@posix_only
@pytest.mark.parametrize("kind", ["fork", "spawn", "loky"])
def test_workers_predict_and_train_as_their_parent_does(kind):
    code = f"""
        import joblib, multiprocessing
        from networks import classifier, table
        model, (x, y) = classifier(hidden=3000), table(500)
        model.fit(x, y, verbose=0)
        calls = [(nn.Sequential.predict, (model, x)), (nn.Sequential.fit, (model, x, y, 32, 1, 0))]
        if {kind!r} == "loky":  # which hands out read-only memory maps
            jobs = (joblib.delayed(call)(*arguments) for call, arguments in calls)
            outputs, history = joblib.Parallel(2, max_nbytes=100)(jobs)
        else:
            with multiprocessing.get_context({kind!r}).Pool(1) as pool:
                outputs, history = (pool.apply(*call) for call in calls)
        print(np.array_equal(outputs, model.predict(x)))
        print(history.history == model.fit(x, y, verbose=0).history)
    """
    assert run(code).split() == ["True", "True"]


@posix_only
@pytest.mark.parametrize(
    ("widths", "batch_size", "call"),
    [
        ((8, 64, 64, 2), 1, "fit"),
        ((600, 600, 2), 64, "fit"),
        ((32, 128, 128, 128, 2), 4096, "fit"),
        ((600, 600, 2), None, "evaluate"),
        ((600, 2000, 2000, 2), None, "predict"),
    ],
    ids=str,
)
def test_ctrl_c_stops_a_very_long_call(widths, batch_size, call):
    """Each call would take minutes. Work is measured in CPU time, which a busy machine spares."""
    code = f"""
        from networks import assert_same_state, state
        nn.set_num_threads(2)
        inputs, *units = {widths}
        model = nn.Sequential([nn.Input(inputs), *(nn.Dense(n, "tanh") for n in units)])
        model.compile("adam", "cross_entropy")
        rows = {10**7 if call == "predict" else 5 * 10**7}
        x = np.broadcast_to(np.ones(inputs, np.float32), (rows, inputs))
        y = np.zeros(rows, np.int64)
        model.fit(x[:64], y[:64], verbose=0)
        before, start, sent = state(model), time.process_time(), []

        def interrupt():
            while time.process_time() < start + 0.4:
                time.sleep(0.01)
            sent.append(time.process_time())
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        try:
            model.{call}(*(x, y)[: {1 if call == "predict" else 2}], {batch_size}, verbose=0)
        except KeyboardInterrupt:
            print((time.process_time() - sent[0]) / 2)
        assert_same_state(model, before)
        model.fit(x[:64], y[:64], verbose=0)
    """
    assert float(run(code)) < 1


@pytest.mark.parametrize("call", ["matmul", "matmul with out", "fit", "predict"])
def test_the_gil_is_released(rng, monkeypatch, call):
    """With a huge switch interval, the other thread runs only while this one lets go."""
    model, x, y = CASES["large layers"].make("cpu", "float32", rng)
    x, y = np.tile(x, (20, 1)), np.tile(y, 20)
    owner, name, work = {
        "matmul": (_cpu, "try_dense", lambda: ops.matmul(x.T, x)),
        "matmul with out": (_cpu, "multiply", lambda: ops.matmul(x.T, x, out=x.T @ x)),
        "fit": (_cpu.Network, "train", lambda: model.fit(x, y, 500, verbose=0)),
        "predict": (_cpu, "try_predict", lambda: model.predict(x)),
    }[call]
    native, inside, seen, done = getattr(owner, name), [], [], threading.Event()

    def spy(*arguments):
        inside.append(True)
        result = native(*arguments)
        inside.clear()
        return result

    def watch():
        while not done.wait(0.0005):
            seen.extend(inside)

    monkeypatch.setattr(owner, name, spy)
    interval, watcher = sys.getswitchinterval(), threading.Thread(target=watch)
    sys.setswitchinterval(1000)
    watcher.start()
    try:
        for _ in range(100):
            if not seen:
                work()
    finally:
        sys.setswitchinterval(interval)
        done.set()
        watcher.join()
    assert seen


def test_python_threads_may_work_at_the_same_time():
    with cpu_setting(threads=2), ThreadPoolExecutor(3) as pool:
        expected = threaded_work()
        assert list(pool.map(lambda _: threaded_work(), range(3))) == [expected] * 3


def assert_subnormals_work():
    """On this thread, and on the workers that a large operation reaches."""
    with np.errstate(under="ignore"):
        half = np.array([2e-38], np.float32) / np.float32(2)
    assert half.view(np.uint32)[0] == 7_136_238  # 1e-38, compared without float arithmetic
    smallest = np.ones((1000, 500), np.uint32).view(np.float32)
    assert (ops.bias_add(smallest, smallest[0]).view(np.uint32) == 2).all()


def test_import_leaves_the_cpus_flags_alone():
    assert run("print(np.float32(2e-38) / np.float32(2))") == "1e-38"


@pytest.mark.parametrize("name", SCHEDULES)
def test_training_restores_the_cpus_flags(rng, name):
    model, x, y = CASES[name].make("cpu", "float32", rng)
    spoiled = x.copy()
    spoiled[-1] = np.nan
    with cpu_setting(threads=3):
        model.fit(x, y, CASES[name].batch_size, verbose=0)
        assert_subnormals_work()
        with pytest.raises(ValueError, match="nan"):
            model.fit(spoiled, y, CASES[name].batch_size, verbose=0)
        assert_subnormals_work()
        model.backward(model.forward(x))
        model.optimizer.step(model.parameters, model.gradients)
        model.evaluate(x, y)
        assert_subnormals_work()


@pytest.mark.parametrize("own_loop", [False, True], ids=["fit", "step"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_every_worker_flushes_subnormals_in_training(rng, name, own_loop):
    """Without gradients Adam's moments decay into the subnormal range, where arithmetic is slow."""
    case = CASES[name]._replace(labels="real", activation="tanh")
    model, x, y = case.make("cpu", "float32", rng)
    model.set_weights([np.zeros_like(weight) for weight in model.get_weights()])
    model.compile(nn.Adam(0, beta_1=0.5, beta_2=0.5), "mse")
    model.train_on_batch(x, 0 * y)
    moments = [array for slot in model.optimizer._slots for array in slot]

    def compute():
        for array in moments:
            array[...] = 2e-38
        if own_loop:
            model.optimizer.step(model.parameters, model.gradients)
        else:
            model.fit(x, 0 * y, case.batch_size, verbose=0)
        return np.concatenate([array.ravel() for array in moments])

    for decayed in CPU.each_way(compute):
        assert_close(decayed, np.zeros(decayed.shape))


@linux_only
def test_no_kernel_reads_past_the_ends_of_its_arrays():
    """Each array touches a page that cannot be read, so a stray load ends the process."""
    code = """
        import ctypes, itertools, mmap
        from devices import CPU
        PAGE, protect = mmap.PAGESIZE, ctypes.CDLL(None).mprotect

        def fenced(shape, dtype, at_end):
            size = int(np.prod(shape)) * np.dtype(dtype).itemsize
            pages = -(-size // PAGE)
            memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * PAGE), np.uint8)
            for page in 0, pages + 1:
                assert protect(ctypes.c_void_p(memory.ctypes.data + page * PAGE), PAGE, 0) == 0
            array = np.ndarray(shape, dtype, memory, PAGE + at_end * (pages * PAGE - size))
            array.flat[::5] = 1
            return array

        def work(m, k, n, dtype, at_end):
            def new(*shape, dtype=dtype):
                return fenced(shape, dtype, at_end)

            x, bias, labels, out = new(m, n), new(n), new(m, dtype=np.int64), new(m, n)
            lefts, rights = (new(m, k), new(k, m).T), (new(k, n), new(n, k).T)
            stored = [*lefts, new(m, k, dtype=np.uint8), new(m, k, dtype=np.float64)]
            labels[:] = 0
            model = nn.Sequential([nn.Input(k), nn.Dense(k, "relu"), nn.Dense(n)], dtype=dtype)
            for layer in model.layers:
                layer.weights = [new(*weight.shape) for weight in layer.weights]
            model.compile(nn.Adam(0), "mse")

            def compute():
                for a, b in itertools.product(lefts, rights):
                    ops.dense(a, b, bias, "tanh", out=out)
                ops.sigmoid_backward(x, x, out=out), ops.softmax_backward(x, x, out=out)
                ops.bias_add(x, bias, out=out), ops.bias_add_backward(x), ops.mse(x, x)
                if n > 1:
                    ops.softmax_cross_entropy_backward(x, labels, out=out)
                    ops.softmax_cross_entropy(x, x)
                nn.Adam().step([out], [x])
                for features in stored:
                    model.train_on_batch(features, x), model.predict(features)

            list(CPU.each_way(compute))

        shapes = [(1, 1, 1), (3, 5, 2), (7, 67, 10), (1, 131, 67), (35, 19, 1), (37, 330, 71)]
        for shape, dtype, at_end in itertools.product(shapes, ["float32", "float64"], [0, 1]):
            work(*shape, dtype, at_end)
        print("survived")
    """
    assert run(code).endswith("survived")


@pytest.mark.parametrize("call", ["model.predict(x[:200])", "model.fit(x, y, verbose=0)"])
def test_a_daemon_thread_at_work_does_not_spoil_the_exit(call):
    code = f"""
        from networks import classifier, table
        model, (x, y) = classifier(inputs=100, hidden=256), table(20_000, 100)
        def work():
            while True:
                {call}
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.2)
        print("done")
    """
    assert [run(code) for _ in range(3)] == ["done"] * 3
