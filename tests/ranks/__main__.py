"""One rank of a job: runs a module's checks on a device, and writes down how each ended."""

import importlib
import json
import sys
import traceback
import warnings
from pathlib import Path

import pytest
from mpi4py import MPI

from devices import Device
from ranks import checks_of

if __name__ == "__main__":
    name, device = sys.argv[1], Device(sys.argv[2])
    device.xp  # noqa: B018  (puts the emulator in place)
    module, outcomes = importlib.import_module(f"ranks.{name}"), {}
    warnings.simplefilter("error")
    for check in checks_of(name):
        try:
            getattr(module, f"check_{check}")(device)
            outcomes[check] = None
        except (Exception, pytest.fail.Exception):
            outcomes[check] = traceback.format_exc()
            print(outcomes[check], file=sys.stderr, flush=True)  # in case the others now wait
        MPI.COMM_WORLD.Barrier()
    Path(f"outcomes-{MPI.COMM_WORLD.rank}.json").write_text(json.dumps(outcomes))
