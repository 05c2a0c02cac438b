"""Writes a folder of first inputs for each target of parsers.cpp.

usage: seeds.py OPDIFF FOLDER
"""

import io
import json
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

SAMPLES = Path(__file__).resolve().parents[1] / "python"


def joined(*parts):
    return b"\n<part>\n".join(p.encode() if isinstance(p, str) else p for p in parts)


def text():
    statement = "axes=n,k strided=true alignment=16 multiple_of.k=2 where=m<=n inplace=x timeout=2"
    suite = """version = 1
[gemm] # 'a.b'
path = ["bf16", '''fp16''']
axes.b = "n k"
alpha = [1, 0.5]
shapes = [{ m = [1, 2], n = 64, k = 64 }]
"""
    run = [OPDIFF, "run", "--target", "cpu", "--set", "max_shapes=2", "--json", "-"]
    for section in json.loads(subprocess.run(run, capture_output=True).stdout)["sections"]:
        for entry in section["cases"][::4]:
            yield joined(entry["case"], "strided=true alignment=16")
    yield joined("gemm path=bf16 m=4 n=8 k=16 far=a part=1 seed=2", statement)
    yield joined("gemm path=bf16 m=4 n=8 k=16", suite)
    yield b"2/3"


def arrays():
    values = np.arange(6).reshape(2, 3)
    return {
        "step_0/layers.0.q": values.astype("f4"),
        "step_1/layers.0.q": values.astype("u2"),
        "logits": values.astype("f2"),
        "tokens": values[0],
    }


def safetensors_files():
    files = [file.read_bytes() for file in SAMPLES.glob("trace-version-1/**/*.safetensors")]
    for whole in [*files, safetensors.numpy.save(arrays(), {"input_ids": "[1, 2]"})]:
        end = 8 + int.from_bytes(whole[:8], "little")
        yield from (whole, joined(whole[8:end], whole[end:]))


def numpy_files():
    def saved(save, *unnamed, **named):
        save(stream := io.BytesIO(), *unnamed, **named)
        return stream.getvalue()

    yield from (file.read_bytes() for file in SAMPLES.glob("cases-version-1/*/*"))
    yield from (saved(save, **arrays()) for save in (np.savez, np.savez_compressed))
    for dtype in (">f8", "f2", "i8", "u1", "V2"):
        yield saved(np.save, np.zeros((2, 3, 2), dtype, order="F"))


def caches():
    header = "#include <deep_gemm/scale.cuh>\n"
    for layout in ("deepjit", "deepgemm"):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name).resolve()
            (folder / "include/deep_gemm").mkdir(parents=True)
            (folder / "include/deep_gemm/scale.cuh").write_text("")
            (folder / "kernel.cu").write_text(header + "__global__ void scale() {}\n")
            flags = ["-DSCALE=2", "-Xptxas=-O3", "-Xcompiler", "-Wall"]
            command = [sys.executable, SAMPLES / "jit_library.py", layout, folder, *flags]
            environment = {**os.environ, "DJ_JIT_CACHE_DIR": name}
            subprocess.run(command, env=environment, check=True, capture_output=True)
            (entry,) = folder.glob("cache/*")
            meta = "".join(f.read_text().replace(f"{folder}/", "") for f in entry.glob("meta.json"))
            source, cubin = ((entry / f).read_bytes() for f in ("kernel.cu", "kernel.cubin"))
            yield from (joined(layout, meta, source, header, binary) for binary in (cubin, b""))
            (folder / "a.c").write_text("int puts(const char*); int f() { return puts(0); }")
            small = ["-shared", "-nostartfiles", "-Wl,-z,noseparate-code,-z,norelro"]
            switch = "-g" if meta else "-frecord-gcc-switches"
            subprocess.run(["cc", "-fPIC", *small, switch, "a.c"], cwd=folder, check=True)
            yield joined("deepgemm", "", "", "", (folder / "a.out").read_bytes())
    meta = {"name": "scale", "num_warps": 4, "extern_libs": [["a", "a.bc"]], "ir_override": "a.ir"}
    python = "import x as y\nclass Sizes:\n    N = 4\ndef scale(x):\n    x * Sizes.N.value + y.M\n"
    yield joined("triton", json.dumps(meta), '#loc = loc("./kernels.py":5:1)', python, "")
    kernel, files = (
        next(SAMPLES.glob(f"jit-hashes-version-1/{p}/*")) for p in ("kernels", "files")
    )
    yield joined("kept", kernel.read_text().replace(files.stem, "list"), files.read_text())


def baselines():
    times = json.loads((SAMPLES.parent / "regression/times-version-1.json").read_text())
    for rows in (times["benchmarks"][:2], times["benchmarks"][-3:]):
        yield json.dumps({**times, "benchmarks": rows}).encode()
    yield b'{"benchmarks": [{"name": "a_mean", "real_time": 2, "cpu_time": NaN, "skipped": false}]}'
    folder = SAMPLES / "gate-version-1/baseline"
    manifest = (folder / "manifest.json").read_text()
    hashes = json.loads(manifest)["files"]
    for value in hashes.values():
        manifest = manifest.replace(value, "<hash>")
    *files, index = ((folder / name).read_text() for name in hashes)
    case = json.loads(index.splitlines()[0])
    case["outputs"]["stdout"]["kept"] = False
    prompt = (folder / "suites/chat/cases/a.prompt/input").read_bytes()
    yield joined(manifest, *files, json.dumps(case), prompt)


def others():
    table = 'Scores\r\n\r\nrun;task;before;after\r\n1;mmlu;0,71;70,5%\r\n2;;"1.234,5";n/a\r\n'
    yield from (table.encode(encoding) for encoding in ("utf-8-sig", "utf-16"))
    yield b"|Tasks|Metric|Value|\n|--|--|--:|\n|arc|acc|0.5|\n|mean||0.5|\n"
    yield b"seed,acc,loss\n,(%),-\n1,71,2e-1\n2,72,0.3\n"
    yield b"0.71 0.72\n"
    yield b'{"acc": 0.5, "run": 1}\n{"acc": NaN, "run": 2}\n'
    yield b'{"before": {"scores": [1, 2]}, "task": "a"}'
    results = {"arc": {"acc,none": 0.5, "acc_stderr,none": 0.01}}
    facts = {"versions": {"arc": 1}, "higher_is_better": {"arc": {"acc": True}}, "date": 1}
    yield json.dumps({"results": results, **facts}).encode()
    entries = struct.pack("<Q1sIf", 1, b"a", 6, 1) + struct.pack("<Q1sIIQQ", 1, b"b", 9, 8, 1, 0)
    tensor = struct.pack("<Q1sIQIQ", 1, b"w", 1, 32, 8, 0)
    yield struct.pack("<4sIQQ", b"GGUF", 3, 1, 2) + entries + tensor


TARGETS = {
    "text": text,
    "safetensors": safetensors_files,
    "numpy": numpy_files,
    "caches": caches,
    "baselines": baselines,
    "others": others,
}

if __name__ == "__main__":
    OPDIFF, corpus = sys.argv[1], Path(sys.argv[2])
    for target, seeds in TARGETS.items():
        (corpus / target).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            (corpus / target / f"seed-{number}").write_bytes(seed)
