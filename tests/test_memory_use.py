"""Running out of memory is an error that loses nothing, and many calls use no more than a few."""

import os

from processes import linux_only, run

pytestmark = linux_only

CALLS = int(os.environ.get("FASTNN_MEMORY_CALLS", "2000"))
"""Of each kind. 100000 is the thorough run."""


def test_every_entry_point_raises_memory_error_and_leaves_the_model_usable(tmp_path):
    code = f"""
        import copy, pickle, resource
        from networks import assert_same_state, state
        nn.set_num_threads(2)

        def make(*layers):
            model = nn.Sequential(layers, seed=0)
            model.compile("adam", "mse")
            return model

        wide = make(nn.Input(4), nn.Dense(40_000, "tanh"), nn.Dense(2))
        large, unbuilt = make(nn.Input(2500), nn.Dense(4000)), make(nn.Dense(2), nn.Dense(10**7))
        x, y = np.ones((20_000, 4), np.float32), np.ones((20_000, 2), np.float32)
        row, target, path = np.ones((1, 2500)), np.ones((1, 4000)), {str(tmp_path / "model")!r}
        wide.train_on_batch(x[:8], y[:8]), large.save(path)
        weights, before, size = large.get_weights(), state(wide), os.path.getsize(path)
        huge = np.broadcast_to(np.float32(1), (10**5, 10**4))
        import fastnn.saving._reading, fastnn.saving._onnx
        calls = {{
            "fit": lambda: wide.fit(x, y, len(x), verbose=0),
            "fit's copy": lambda: large.fit(row, target, verbose=0),
            "train_on_batch": lambda: wide.train_on_batch(x, y),
            "evaluate": lambda: large.evaluate(huge[:, :2500], huge[:, :4000]),
            "predict": lambda: large.predict(huge[:, :2500]),
            "first predict": lambda: unbuilt.predict(x[:1]),
            "forward": lambda: wide.forward(x),
            "backward": lambda: large.backward(large.forward(row)),
            "step": lambda: large.optimizer.step(large.parameters, weights),
            "add": lambda: wide.add(nn.Dense(10**8)),
            "get_weights": large.get_weights,
            "set_weights": lambda: large.set_weights(weights),
            "deepcopy": lambda: copy.deepcopy(large),
            "pickle": lambda: pickle.dumps(large),
            "export_onnx": lambda: large.export_onnx(path),
            "save": lambda: large.save(path),
            "load": lambda: nn.load(path),
            "matmul": lambda: ops.matmul(x, x.T),
            "dense": lambda: ops.dense(x, x.T, x[:, 0], "relu"),
            "relu": lambda: ops.relu(huge),
            "softmax": lambda: ops.softmax(huge),
            "mse_backward": lambda: ops.mse_backward(huge, huge),
        }}
        limits = resource.getrlimit(resource.RLIMIT_AS)
        for name, call in calls.items():
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + 2**23, limits[1]))
            try:
                call()
                print(name, "passed")
            except MemoryError:
                pass
            resource.setrlimit(resource.RLIMIT_AS, limits)
        assert_same_state(wide, before)
        assert all(map(np.array_equal, large.get_weights(), weights))
        assert (unbuilt.parameters, len(wide.layers), os.path.getsize(path)) == ([], 2, size)
        assert np.isfinite([wide.train_on_batch(x[:8], y[:8]), large.evaluate(row, target)]).all()
    """
    # A thread's arena has address space in reserve, from which malloc would serve these calls.
    assert run(code, MALLOC_ARENA_MAX="1") == ""


def test_memory_stays_flat():
    """The bytes that malloc has handed out, and Python's blocks, show a leak of any size."""
    code = f"""
        import contextlib, ctypes, gc
        from networks import classifier, table
        model, (x, y), optimizer = classifier(), table(8), nn.Adam()
        bad, square = np.full_like(x, np.nan), x @ x.T

        class Usage(ctypes.Structure):
            _fields_ = [("counts", ctypes.c_int * 10)]

        mallinfo = ctypes.CDLL(None).mallinfo
        mallinfo.restype = Usage

        def usage():
            gc.collect()
            counts = mallinfo().counts
            return np.array([counts[4] + counts[7], 16 * sys.getallocatedblocks()])

        def own_loop():
            model.backward(model.forward(x, training=True))
            optimizer.step(model.parameters, model.gradients)

        def failing(call, *arguments):
            def attempt():
                with contextlib.suppress(ValueError):
                    call(*arguments)
                    sys.exit("it did not fail")
            return attempt

        calls = {{
            "predict": lambda: model.predict(x),
            "train_on_batch": lambda: model.train_on_batch(x, y),
            "evaluate": lambda: model.evaluate(x, y),
            "fit": lambda: model.fit(x, y, verbose=0),
            "own loop": own_loop,
            "products": lambda: (ops.matmul(x, x.T), ops.matmul(x, x.T, out=square)),
            "other ops": lambda: (ops.gelu(x), ops.softmax_cross_entropy(x, y)),
            "failing predict": failing(model.predict, bad),
            "failing train_on_batch": failing(model.train_on_batch, bad, y),
            "failing op": failing(ops.matmul, x, x),
        }}
        for name, call in calls.items():
            for count in 300, {CALLS}:
                before = usage()
                for _ in range(count):
                    call()
            growth = (usage() - before).max()
            print(name, growth, file=sys.stderr)
            if growth > 16_000:
                print(name, "grew by", growth)
    """
    assert run(code) == ""
