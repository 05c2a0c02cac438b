"""Times `opdiff trace` on pairs of 2 GB traces in the page cache, and takes its peak memory.

usage: trace_speed.py OPDIFF [FOLDER]
It needs 5 GB of disk there, and exits 1 past 5 s or 500 MB.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MOST_SECONDS, MOST_MEGABYTES = 5, 500
BYTES = 2**31
FORMS = {
    "safetensors, 64 tensors of fp32": "safetensors",
    "safetensors, 64 tensors of bf16": "bf16.safetensors",
    "HDF5, 4 tensors of fp32": "h5",
    "opdiff.record of a Llama, fp32": "recorded",
}


def write_bare(files):
    import h5py
    import torch
    from safetensors.torch import save_file

    is_narrow, is_hdf5 = ".bf16" in files[0].name, files[0].suffix == ".h5"
    count, dtype = 4 if is_hdf5 else 64, torch.bfloat16 if is_narrow else torch.float32
    values = torch.randn(BYTES // count // dtype.itemsize // 4096, 4096)
    noisy = values * (1 + torch.finfo(dtype).eps * values.roll(1).sign() / 2)
    for file, tensor in zip(files, (values, noisy), strict=True):
        if not is_hdf5:
            save_file({f"layer{i}": (tensor + i / 64).to(dtype) for i in range(count)}, file)
            continue
        with h5py.File(file, "w") as stored:
            for i in range(count):
                stored[f"layer{i}"] = tensor.numpy()


def write_recorded(files):
    """A random model with the sizes of SmolLM2-135M."""
    import torch
    import transformers

    import opdiff

    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.LlamaConfig(vocab_size=49152, **sizes, **heads)
    model = transformers.LlamaForCausalLM(config).eval()
    prompts = torch.randint(config.vocab_size, (5, 1, 256))
    for file, attention in zip(files, ("eager", "sdpa"), strict=True):
        model.set_attn_implementation(attention)
        with torch.no_grad(), opdiff.record(model, file):
            for tokens in prompts:
                model(tokens)


def measure(opdiff, files):
    start = time.perf_counter()
    with tempfile.TemporaryFile() as report:
        child = subprocess.Popen(
            [opdiff, "trace", *files, "--json", "-"], stdout=report, stderr=subprocess.DEVNULL
        )
        usage = os.wait4(child.pid, 0)[2]
        seconds = time.perf_counter() - start
        report.seek(0)
        assert json.load(report)["verdict"] == "passed"
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(opdiff, folder=None):
    is_within = True
    for title, suffix in FORMS.items():
        with tempfile.TemporaryDirectory(dir=folder) as work:
            files = [Path(work) / f"{name}.{suffix}" for name in ("reference", "target")]
            # In a process of its own, since a child's peak memory starts at its parent's.
            subprocess.run([sys.executable, __file__, "--write", *files], check=True)
            os.sync()
            seconds, processor, megabytes = min(measure(opdiff, files) for _ in range(3))
            size = files[0].stat().st_size / 1e9
        print(
            f"{title:34} 2 x {size:.2f} GB  {seconds:.2f} s  {processor:.2f} s of processor time  "
            f"{megabytes:.0f} MB",
            flush=True,
        )
        is_within &= seconds < MOST_SECONDS and megabytes < MOST_MEGABYTES
    return 0 if is_within else 1


if __name__ == "__main__":
    if sys.argv[1] == "--write":
        paths = [Path(name) for name in sys.argv[2:]]
        (write_recorded if paths[0].suffix == ".recorded" else write_bare)(paths)
    else:
        sys.exit(main(*sys.argv[1:]))
