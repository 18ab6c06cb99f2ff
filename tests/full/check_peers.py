"""fastnn shares a process with PyTorch and scikit-learn, which each bring an OpenMP runtime."""

import pytest

from devices import cpu_setting
from processes import run
from workloads import threaded_work

PEERS = "import torch, sklearn.cluster"


@pytest.mark.parametrize("peers_first", [True, False], ids=["peers first", "fastnn first"])
def test_all_do_threaded_work_and_fastnn_does_after_a_fork(peers_first):
    code = f"""
        {PEERS}
        from pathlib import Path
        from workloads import threaded_work
        nn.set_num_threads(2)
        torch.set_num_threads(2)
        points = np.random.default_rng(0).normal(size=(4000, 2)) + ([[0], [100]] * 2000)

        def peers_work():
            assert (torch.ones(600, 600) @ torch.ones(600, 600) == 600).all()
            assert torch.ones(10**6, dtype=torch.float64).sum() == 10**6
            assert sklearn.cluster.KMeans(2, n_init=1).fit(points).labels_.sum() == 2000

        def start_a_worker():
            # The caller does the work of a missing worker, so a right result does not show one.
            a, tasks = np.ones((1000, 1000), np.float32), Path("/proc/self/task")
            before = set(tasks.iterdir())
            ticks = lambda task: int((task / "stat").read_text().rsplit(")")[-1].split()[11])
            while sum(map(ticks, set(tasks.iterdir()) - before)) < 5:
                assert (ops.matmul(a, a) == 1000).all()

        signal.alarm(120)
        peers_work()
        start_a_worker()
        print(threaded_work(), flush=True)
        peers_work()
        if (child := os.fork()) == 0:
            signal.alarm(120)
            start_a_worker()
            print(threaded_work(), flush=True)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        peers_work()
        print(threaded_work())
    """
    with cpu_setting(isa=run("print(_cpu.get_isa())")):
        assert run(code, PEERS * peers_first).split() == [threaded_work()] * 3
