"""Checks the machine code of the matmul kernels. It needs no GPU.

Usage: python tests/cuda_kernels/check_sass.py PATH_OF_THE_CUDA_MODULE

Each tf32 and bf16 kernel must hold its tensor-core instruction, the float32 and float64 tiles must
hold none, and no kernel may keep anything in local memory, as spilled registers do. The tools come
from the packages nvidia-cuda-cuobjdump and nvidia-cuda-nvdisasm.
"""

import importlib.metadata
import os
import re
import subprocess
import sys

# From a kernel's mangled name: what to call it, its first architecture, and its instruction.
KERNELS = {
    "tiled_kernelILNS0_4CoreE0": ("tiled float32", 75, "FFMA"),
    "tiled_kernelILNS0_4CoreE1": ("tiled float64", 75, "DFMA"),
    "tiled_kernelILNS0_4CoreE2": ("tiled tf32", 80, "HMMA.1688.F32.TF32"),
    "tiled_kernelILNS0_4CoreE3": ("tiled bf16", 80, "HMMA.16816.F32.BF16"),
    "warpgroup_kernelILNS0_6FormatE0": ("warpgroup tf32", 90, "HGMMA.64x256x8.F32.TF32"),
    "warpgroup_kernelILNS0_6FormatE1": ("warpgroup bf16", 90, "HGMMA.64x256x16.F32.BF16"),
    "warpgroup_kernelILNS0_6FormatE2": ("warpgroup triple", 90, "HGMMA.64x128x16.F32.BF16"),
}


def tool(name):
    files = importlib.metadata.files(f"nvidia-cuda-{name}")
    return next(file.locate() for file in files if file.name == name)


def functions(module):
    """Yields the architecture, mangled name and disassembly of each kernel."""
    environment = os.environ | {"NVDISASM_PATH": str(tool("nvdisasm").parent)}
    text = subprocess.check_output([tool("cuobjdump"), "-sass", module], env=environment, text=True)
    for part in text.split("code for sm_")[1:]:
        for function in part.split("Function : ")[1:]:
            yield int(re.match(r"\d+", part)[0]), function.split(maxsplit=1)[0], function


def is_built(title, first, architecture):
    return architecture == first if title.startswith("warpgroup") else architecture >= first


def faults(code, instruction):
    if instruction not in code:
        yield f"has no {instruction}"
    if "MMA" not in instruction and re.search(r"\b(H|HG|D)MMA\b", code):
        yield "uses tensor cores"
    if re.search(r"\b(LDL|STL)\b", code):
        yield "uses local memory"


def main(module):
    found, architectures, problems = set(), set(), []
    for architecture, name, code in functions(module):
        architectures.add(architecture)
        for key, (title, first, instruction) in KERNELS.items():
            if key in name and is_built(title, first, architecture):
                found.add((architecture, title))
                problems += [f"sm_{architecture} {name} {x}" for x in faults(code, instruction)]
    for architecture in sorted(architectures):
        titles = [t for t, first, _ in KERNELS.values() if is_built(t, first, architecture)]
        problems += [
            f"sm_{architecture} lacks {t}" for t in titles if (architecture, t) not in found
        ]
        print(f"sm_{architecture}: checked {', '.join(titles)}")
    if max(architectures, default=0) < 80:
        problems.append("the module has no machine code for a card with tf32 or bf16")
    return "\n".join(problems) or None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
