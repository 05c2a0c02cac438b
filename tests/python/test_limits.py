"""Input past docs/limits.md is refused with its cause, and no name leads out of its folder.

Each command runs under a cap on memory and on processor time, far above what a refusal takes.
"""

import hashlib
import io
import json
import os
import resource
import shutil
import struct
import subprocess
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from gate_support import Gate

SAMPLES = Path(__file__).parent
SANITIZED = "OPDIFF_TEST_SANITIZED" in os.environ  # a sanitizer reserves terabytes of addresses
needs_cap = pytest.mark.skipif(SANITIZED, reason="memory cannot be capped under a sanitizer")


def cap():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # each thread takes addresses
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.fixture
def capped(tmp_path, monkeypatch):
    """Gives all that the command printed."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=2):
        command = [os.environ["OPDIFF_COMMAND"], *words]
        done = subprocess.run(command, preexec_fn=cap, capture_output=True, errors="replace")
        assert done.returncode == status, done.stdout[:2000] + done.stderr[:2000]
        return done.stdout + done.stderr

    return run


def put(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def npy(shape, descr="<f4", data=b""):
    header = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + data


def npz(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def safetensors(header):
    return struct.pack("<Q", len(header)) + header.encode() + bytes(8)


def entry(shape, offsets=(0, 8), name="x"):
    return json.dumps({name: {"dtype": "I64", "shape": shape, "data_offsets": offsets}})


def hdf5(fill):
    with h5py.File(stream := io.BytesIO(), "w") as file:
        fill(file)
    return stream.getvalue()


def with_loop(file):
    file["inner/again"] = file.create_group("inner")


def with_large_chunks(file):
    dataset = file.create_dataset(
        "x", (1,), "f4", maxshape=(None,), chunks=(2**29,), compression="gzip"
    )
    dataset.id.write_direct_chunk((0,), b"not inflated")


@pytest.mark.parametrize(
    ("extension", "content", "words"),
    [
        ("npy", lambda: b"\x93NUMPY\2\0\xff\xff\xff\xff", "header is over 10,000 bytes"),
        ("npy", lambda: npy((1,) * 65, data=bytes(4)), "65 axes; the limit is 64"),
        ("npy", lambda: npy((2**32, 2**32)), "the limit is 2^40 elements"),
        ("npy", lambda: npy((2**35,)), "truncated"),
        ("npz", lambda: npz({"tokens.npy": npy((2**31,), "<i8")}), "limit of 16777216 tokens"),
        ("npz", lambda: npz({"x.npy": npy((2**40,), "<f8")}), "needs about 8.19e+03 GiB"),
        ("safetensors", lambda: struct.pack("<Q", 2**40) + b"{}", "over 100 MB"),
        ("safetensors", lambda: safetensors("[" * 30_000_000), "more than 64 levels"),
        ("safetensors", lambda: safetensors(entry([1] * 65)), "65 axes"),
        ("safetensors", lambda: safetensors(entry([1e300])), "no whole numbers"),
        ("safetensors", lambda: safetensors(entry([-1, -1])), "no whole numbers"),
        ("safetensors", lambda: safetensors(entry([2**35], (0, 2**38), "tokens")), "truncated"),
        ("h5", lambda: hdf5(with_loop), "over 16 levels"),
        pytest.param("h5", lambda: hdf5(with_large_chunks), "chunks of", marks=needs_cap),
    ],
)
def test_tensor_files(capped, extension, content, words):
    file = put(f"a.{extension}", content())
    said = capped("trace", file, file)
    assert words in said
    assert file in said


def test_an_archive_of_many_members_is_within_the_caps(capped):
    member = npy((4,), data=np.arange(4, dtype="f4").tobytes())
    file = put("a.npz", npz({f"layer{i}.npy": member for i in range(5000)}))
    assert "in 5000 tensors" in capped("trace", file, file, status=0)


JSON_READERS = {
    "manifest": lambda file: ("check", "."),
    "recording": lambda file: ("replay", file),
    "report": lambda file: ("merge", file),
    "identity": lambda file: ("identity", "--diff", file, file),
    "times": lambda file: ("bench", "compare", file, file),
    "scores": lambda file: ("quality", "--before", file, "--after", file),
}


@pytest.mark.parametrize("reader", JSON_READERS)
def test_each_reader_of_json(capped, reader):
    words = JSON_READERS[reader]("manifest.json")
    put("manifest.json", '{"a":' * 100_000)
    assert "more than 64 levels" in capped(*words)
    put("manifest.json", json.dumps(dict.fromkeys(range(300_000), 1)))
    assert "limit of 50,000 keys" in capped(*words)
    os.truncate("manifest.json", 2**30 + 1)
    assert "larger than the limit" in capped(*words)


@needs_cap
@pytest.mark.parametrize(("count", "words"), [(31, "30 million values"), (9, "needs about 1.1")])
def test_json_of_many_values(capped, count, words):
    assert words in capped("replay", put("a.json", "[" + "0," * count * 10**6))


TOML_READERS = {
    "suite": lambda file: ("run", "--suite", file),
    "tolerance": lambda file: (
        "run",
        "--case",
        "softmax path=fp32 rows=1 n=2",
        "--tolerance",
        file,
    ),
    "gate": lambda file: ("gate", "check", file),
    "mapping": lambda file: (
        "trace",
        put("a.npy", npy((1,), data=bytes(4))),
        "a.npy",
        "--map",
        file,
    ),
}


@pytest.mark.parametrize("reader", TOML_READERS)
def test_each_reader_of_toml(capped, reader):
    words = TOML_READERS[reader]("a.toml")
    for text in ("a." * 300_000 + "a = 1", "[" + '"a".' * 200_000 + "a]", "a = " + "{a=" * 200):
        put("a.toml", "b = '''it's''''' # \"\n" + text)
        assert "more than 16 levels" in capped(*words)
    put("a.toml", "#" * 2**20 + "\n")
    assert "larger than the limit of 1 MiB" in capped(*words)


def test_dots_and_brackets_in_text_are_no_nesting(capped):
    noise = ".[{" * 20
    text = f'[gemm] # {noise}\nalpha = [{"0.5, " * 20}]\ndevice = "\\"{noise}"\nk = 2\n'
    assert "PASS" in capped(
        *("run", "--target", "cpu", "--path", "fp32", "--set", "max_shapes=1"),
        *("--suite", put("a.toml", text)),
        status=0,
    )


SIZES = f"m = {list(range(1, 101))}, n = {list(range(1, 101))}"
WIDE = SIZES + "".join(f", k{i} = 1" for i in range(60))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[gemm]\n" + "".join(f"k{i}=1\n" for i in range(100_000)), "64 keys"),
        ("".join(f"[k{i}]\n" for i in range(100_000)), "64 keys"),
        (f"[gemm]\nshapes = [{{{SIZES}, k = '{'1' * 500_000}'}}]", "256 characters"),
        (f"[gemm]\nm = {list(range(1, 100_000))}", "10000 values"),
        (f"[gemm]\nshapes = [{{{SIZES}, k = [1, 2]}}]", "10000 shapes"),
        ("".join(f"[k{i}]\nshapes = [{{{WIDE}}}]\n" for i in range(64)), "a million sizes"),
    ],
    ids=range(6),
)
def test_suite_files(capped, text, words):
    assert words in capped("run", "--suite", put("a.toml", text))


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("gemm path=bf16 m=2147483648 n=1 k=1", "from 1 to 2147483647"),
        ("gemm path=bf16 m=2147483647 n=2147483647 k=2147483647", "GiB of memory"),
        ("gemm path=bf16 m=1 n=1 k=" + "0" * 5000 + "1", "limit of 4096 characters"),
        pytest.param("softmax path=fp32 rows=8192 n=16384", "ulimit allows 1", marks=needs_cap),
    ],
    ids=range(4),
)
def test_cases(capped, case, words):
    assert words in capped("run", "--target", "cpu", "--case", case)


@needs_cap
def test_endless_input(capped):
    assert "out of memory" in capped("replay", "/dev/zero")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[" + "1," * 10**6 + "1]", "200,000"),
        ('{"a":1}\n' * 10**6, "200,000"),
        (json.dumps([{f"k{i}": 1} for i in range(50_000)]), "200,000"),
        (json.dumps({"a" * 10**6: [1] * 10**5}), "1,000 characters"),
        ("a" * 10**6 + "\n" + "1\n" * 10**5, "1,000 characters"),
    ],
    ids=range(5),
)
def test_scores(capped, text, words):
    assert words in capped("quality", "--before", put("a.json", text), "--after", "a.json")


def elf(names, sections):
    """A section is the place of its name, its offset and its size."""
    sections = [(len(names) - 1, 64, len(names)), *sections]
    start = 64 + len(names)
    head = b"\x7fELF\2\1\1".ljust(40, b"\0") + struct.pack("<Q12xHH", start, len(sections), 0)
    table = b"".join(struct.pack("<II16xQQ24x", n, 1, at, size) for n, at, size in sections)
    return head + names + table


def test_a_binary_whose_sections_overlap(capped):
    folder = "cache/kernel.scale." + "a" * 32
    put(f"{folder}/kernel.cu", "")
    cubin = put(f"{folder}/kernel.cubin", elf(b".note.nv.tkinfo\0", [(0, 0, 2**40)] * 60_000))
    assert "overlap" in capped("identity", "--hashes", "kept", "--", "cksum", cubin)


def test_damaged_metadata_in_a_cache(capped):
    """Found by fuzzing: the JSON library's own exception came out."""
    folder = "a" * 32
    put(f"{folder}/__grp__scale.json", "")
    put(f"{folder}/scale.json", '{"extern_libs": [["a"]]}')
    cubin = put(f"{folder}/scale.cubin", "")
    said = capped("identity", "--hashes", "kept", "--", "cksum", cubin)
    assert "its metadata is damaged" in said


def test_a_widened_integer_out_of_range(capped):
    """Found by fuzzing: it was cast, which is undefined."""
    case = "moe_route path=fp32 tokens=1 experts=4 top_k=1"
    capped("export", "routes", "--case", case, "--format", "npz", status=0)
    (file,) = Path("routes/inputs").iterdir()
    outputs = json.loads(json.loads(np.load(file)["metadata.json"])["outputs"])
    results = {
        name: np.full(o["shape"], 2**40, "f4" if "fp" in o["dtype"] else "i8")
        for name, o in outputs.items()
    }
    np.savez(f"routes/outputs/{file.stem}", **results)
    assert "holds 1099511627776, which is no int32 value" in capped("check", "routes")


@pytest.fixture
def cases(capped, tmp_path):
    """An exported folder that passes, with its first result moved out of it."""
    shutil.copytree(SAMPLES / "cases-version-1", "cases")
    capped("check", "cases", status=0)
    Path("cases/outputs/gemm-bf16-0001.npy").rename("outside.npy")
    return np.load("outside.npy")


def lead_outside(file, way, result, other):
    if way == "external link":
        file["c"] = h5py.ExternalLink(other, "/c")
    elif way == "soft link":
        file["far"], file["c"] = h5py.ExternalLink(other, "/"), h5py.SoftLink("/far/c")
    elif way == "raw storage":
        file.create_dataset("c", result.shape, result.dtype, external=[(other, 0, result.nbytes)])
    else:
        # With no end, so that its shape depends on the other file too.
        endless = (None, result.shape[1])
        layout = h5py.VirtualLayout(result.shape, result.dtype, endless)
        source = h5py.VirtualSource(other, "c", result.shape, maxshape=endless)
        layout[: h5py.h5s.UNLIMITED] = source[: h5py.h5s.UNLIMITED]
        file.create_virtual_dataset("c", layout)


@pytest.mark.parametrize("way", ["external link", "soft link", "raw storage", "virtual dataset"])
def test_hdf5_opens_no_other_file(capped, cases, tmp_path, way):
    name, other = "cases/outputs/gemm-bf16-0001.h5", tmp_path / "other"
    with h5py.File(name, "w") as file:
        lead_outside(file, way, cases, str(other))
    if way == "raw storage":
        cases.tofile(other)
    else:
        with h5py.File(other, "w") as file:
            file["c"] = cases
    with h5py.File(name) as file:
        assert file["c"][:].tobytes() == cases.tobytes()
    os.utime(other, (0, 0))
    assert ("missing" if way == "soft link" else "another file") in capped("check", "cases")
    capped("trace", name, name)
    assert other.stat().st_atime == 0


def test_names_in_an_archive_or_a_manifest_are_no_paths(capped, cases, tmp_path):
    result = Path("outside.npy").read_bytes()
    members = {"../../up.npy": result, f"{tmp_path}/absolute.npy": result}
    archive = put("cases/outputs/gemm-bf16-0001.npz", npz(members))
    before = set(tmp_path.rglob("*"))
    assert "the file holds ../../up" in capped("check", "cases")
    assert set(tmp_path.rglob("*")) == before
    os.remove(archive)
    manifest = Path("cases/manifest.json").read_text()
    for name in ("../../outside", f"{tmp_path}/outside"):
        put("cases/manifest.json", manifest.replace("gemm-bf16-0001", name))
        assert f"no file in outputs/ is {name}" in capped("check", "cases")
    call = (SAMPLES / "trace-version-1/call/manifest.json").read_text()
    put("cases/manifest.json", call.replace('"case": "rmsnorm', '"case": "../../outside'))
    assert "has no outputs/../../outside" in capped("check", "cases")


def test_a_suite_stays_in_its_baseline(tmp_path):
    gate = Gate(tmp_path / "project")
    put(tmp_path / "far.prompt", "five\n")
    gate.add('[[suite]]\nname = ".."\ncases = "../*.prompt"\ncommand = ["./engine", "{input}"]')
    before = set(tmp_path.rglob("*"))
    gate.record()
    gate.check()
    assert gate.stored()["suites/%2E./%2E./far.prompt/stdout"] == b"FIVE\n"
    outside = {file for file in tmp_path.rglob("*") if not file.is_relative_to(gate.baseline)}
    assert outside - before == {gate.folder / "gate.history.jsonl"}


def test_a_baseline_reads_nothing_from_outside(tmp_path):
    gate = Gate(tmp_path)
    gate.record()
    index, manifest = gate.baseline / "suites/chat/cases.jsonl", gate.baseline / "manifest.json"
    shutil.copytree(gate.baseline / "suites/chat/cases/a.prompt", tmp_path / "far")
    old = index.read_bytes()
    index.write_bytes(new := old.replace(b"cases/a.prompt", b"../../../far"))
    hashes = (hashlib.sha256(text).hexdigest() for text in (old, new))
    manifest.write_text(manifest.read_text().replace(*hashes))
    gate.check(status=2, says="%2E./%2E./%2E./far/input is missing")

    (gate.baseline / "log.jsonl").unlink()
    (gate.baseline / "log.jsonl").symlink_to(gate.write("secret", "hunter2\n"))
    gate.record(status=2, says="link out of its folder")
