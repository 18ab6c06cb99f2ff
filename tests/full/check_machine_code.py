"""What nvcc made of the matmul kernels, in the module that `make check-cuda` builds."""

import functools
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The core of each tiled kernel, by its index.
CORES = re.findall(r"\{Core::(\w+),", (ROOT / "csrc/cuda/matmul/method.h").read_text())
INSTRUCTIONS = {"float32": "FFMA", "float64": "DFMA", "tf32": "HMMA.*TF32", "bf16": "HMMA.*BF16"}
LOCAL_MEMORY = "LDL|STL"


def dump(option):
    (module,) = (ROOT / "build/cuda/site/fastnn").glob("_cuda*.so")
    (tool,) = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/cuobjdump")
    environment = os.environ | {"NVDISASM_PATH": str(tool.parent)}
    return subprocess.check_output([tool, option, module], env=environment, text=True)


@functools.cache
def listing():
    """The opcodes of each kernel, by its architecture and its mangled name."""
    found = {}
    for section in dump("--dump-sass").split("code for sm_")[1:]:
        for function in section.split("Function : ")[1:]:
            opcodes = re.findall(r"/\*[0-9a-f]+\*/ +(?:@\S+ +)?([A-Z][\w.]*)", function)
            found[section.split()[0], function.split()[0]] = set(opcodes)
    return found


def kernels(architecture, name):
    found = {k[1]: v for k, v in listing().items() if k[0] == architecture and name in k[1]}
    assert found, f"no {name} for sm_{architecture}"
    return found


def holds(opcodes, pattern):
    return any(re.match(pattern, opcode) for opcode in opcodes)


def test_the_default_architectures_are_there():
    assert {architecture for architecture, _ in listing()} == {"75", "80", "90a"}
    assert set(re.findall(r"sm_(\w+)\.ptx", dump("--list-ptx"))) == {"80"}
    assert set(CORES) == set(INSTRUCTIONS)


@pytest.mark.parametrize("architecture", ["80", "90a"])
@pytest.mark.parametrize(("index", "core"), list(enumerate(CORES)))
def test_tiled_kernels_use_their_core_and_spill_nothing(architecture, index, core):
    (opcodes,) = kernels(architecture, f"tiled_kernelILi{index}E").values()
    assert holds(opcodes, INSTRUCTIONS[core])
    assert holds(opcodes, r"[A-Z]+MMA") == (core in ("tf32", "bf16"))
    assert not holds(opcodes, LOCAL_MEMORY)


def test_warpgroup_kernels_use_wgmma_and_spill_nothing():
    for name, opcodes in kernels("90a", "warpgroup_kernel").items():
        assert holds(opcodes, "HGMMA.*(TF32|BF16)"), name
        assert not holds(opcodes, LOCAL_MEMORY), name
