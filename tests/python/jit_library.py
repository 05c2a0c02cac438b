"""A small JIT library that keeps DeepJIT's cache, or DeepGEMM's, with the real nvcc and no GPU.

usage: jit_library.py deepjit|deepgemm FOLDER [FLAG...]

FOLDER has kernel.cu and include/. It prints "hit" or "miss". With JIT_STAY set it stays, and looks
the kernel up again for each line of its input.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

PREFIX = "deep_gemm/"


def with_tracked_headers(text, include):
    names = re.findall(rf"#include <({PREFIX}.*)>", text)
    return text + "".join(with_tracked_headers((include / n).read_text(), include) for n in names)


def deep_gemm_digest(text):
    digest = ""
    for state in (0xC6A4A7935BD1E995, 0x9E3779B97F4A7C15):
        for byte in text.encode():
            state = (state ^ byte) * 0x100000001B3 % 2**64
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state = (state ^ state >> shift) * factor % 2**64
        digest += f"{state ^ state >> 31:016x}"
    return digest


def look_up(layout, folder, extra):
    include = folder / "include"
    nvcc = os.environ.get("DJ_JIT_NVCC_COMPILER", shutil.which("nvcc"))
    version = subprocess.check_output([nvcc, "--version"], text=True)
    source = (folder / "kernel.cu").read_text()
    tracked = with_tracked_headers(source, include)
    if layout == "deepjit":
        flags = ["--gpu-architecture=sm_90a", "-O3", "--compiler-options=-fPIC", *extra]
        name = "scale." + hashlib.md5(f"{version}{flags}{tracked}".encode()).hexdigest()
        flags += ["--include-path", str(include)]
    else:
        source = f"// Includes' hash value: {deep_gemm_digest(tracked)}\n{source}"
        flags = [
            "-std=c++20",
            "--diag-suppress=39,161,174,177,186,940",
            "--ptxas-options=--register-usage-level=10",
            f"-I{include}",
            "--gpu-architecture=sm_90a",
            "--compiler-options=-fPIC,-O3,-fconcepts,-Wno-deprecated-declarations,-Wno-abi",
            *("-O3", "--expt-relaxed-constexpr", "--expt-extended-lambda", *extra),
        ]
        release = re.search(r"release (\d+\.\d+)", version)[1]
        key = f"scale$$NVCC{release}$${' '.join(flags)}$${source}"
        name = "kernel.scale." + deep_gemm_digest(key)
    root = Path(os.environ["DJ_JIT_CACHE_DIR"])
    entry = root / "cache" / name
    is_hit = entry.exists()
    if is_hit and layout == "deepjit":
        os.utime(entry / ".committed")
    if not is_hit:
        draft = root / "tmp" / uuid.uuid4().hex
        draft.mkdir(parents=True)
        (draft / "kernel.cu").write_text(source)
        command = [nvcc, f"{draft}/kernel.cu", "--cubin", "--output-file", f"{draft}/kernel.cubin"]
        subprocess.run(command + flags, cwd=draft, check=True)
        if layout == "deepjit":
            meta = {
                "command": shlex.join(command + flags),
                "config": {"include_dirs": [str(include)], "include_prefixes": [PREFIX]},
                "compiler_info": {"path": nvcc, "version": version},
                "compiler_options": {"arch": "90a", "post_hook": None},
            }
            (draft / "meta.json").write_text(json.dumps(meta))
            (draft / ".committed").write_text("")
        entry.parent.mkdir(exist_ok=True)
        draft.rename(entry)
    (entry / "kernel.cubin").read_bytes()
    print("hit" if is_hit else "miss", flush=True)


if __name__ == "__main__":
    arguments = sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3:]
    look_up(*arguments)
    for _ in sys.stdin if "JIT_STAY" in os.environ else ():
        look_up(*arguments)
