"""A training script as a process of its own: a contender's name as argument, a row on stdin.

After the row's epochs it prints its peak memory in bytes, then trains on until it is killed.
"""

import pickle
import re
import sys
from pathlib import Path

from bench import contenders

if __name__ == "__main__":
    contender = contenders.load(sys.argv[1], "cpu")
    row = pickle.load(sys.stdin.buffer)
    trainer = contender.fit(row, *row.workload.data())
    for _ in range(row.epochs):
        contender.wait(trainer.run())
    # getrusage would report the parent's peak, which outlives exec.
    kibibytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    print(1024 * int(kibibytes), flush=True)
    while True:
        contender.wait(trainer.run())
