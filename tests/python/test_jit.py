"""The JIT cache audit, on caches that the real nvcc and the real Triton fill."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

HERE = Path(__file__).parent
NVCC = shutil.which("nvcc")
needs_nvcc = pytest.mark.skipif(NVCC is None, reason="there is no nvcc")


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "jit"
        self.tracked = folder / "one/include/deep_gemm/scale.cuh"
        self.untracked = folder / "one/include/vendor/factor.h"
        self.variables = {
            **os.environ,
            "DJ_JIT_CACHE_DIR": str(self.cache),
            "TRITON_CACHE_DIR": str(self.cache),
            "XDG_STATE_HOME": str(folder / "state"),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        for file, text in {
            self.tracked: "#include <vendor/factor.h>\n#define SCALE(x) ((x) * FACTOR)\n",
            self.untracked: "#ifndef FACTOR\n#define FACTOR 3.f\n#endif\n",
            folder / "one/kernel.cu": "#include <deep_gemm/scale.cuh>\n"
            "static __global__ void scale(float* x) { *x = SCALE(*x); }\nauto kept = scale;\n",
        }.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)

    def library(self, *flags, layout="deepjit", folder="one"):
        return [sys.executable, "-S", HERE / "jit_library.py", layout, folder, *flags]

    def start(self, *words, **variables):
        return subprocess.Popen(
            words,
            cwd=self.folder,
            env={**self.variables, **variables},
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            text=True,
        )

    def run(self, command, **variables):
        return self.start(*command, **variables).communicate()[0]

    def start_audit(self, command, *options, **variables):
        opdiff = os.environ["OPDIFF_COMMAND"]
        return self.start(opdiff, "identity", *options, "--", *command, **variables)

    def audit(self, command, status, *options, **variables):
        process = self.start_audit(command, "--json", "-", *options, **variables)
        output, self.text = process.communicate()
        assert process.returncode == status, self.text
        return json.loads(output)

    def kernel(self, command, status, *options, **variables):
        (kernel,) = self.audit(command, status, *options, **variables)["kernels"]
        return kernel

    def contents(self):
        files = (file for file in self.cache.rglob("*") if file.name != ".committed")
        return {file: (file.stat().st_mtime_ns, file.stat().st_size) for file in files}


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())


@needs_nvcc
@pytest.mark.parametrize("layout", ["deepjit", "deepgemm"])
def test_an_edit_of_an_untracked_header_is_named(project, layout):
    command = project.library(layout=layout)
    kernel = project.kernel(command, 0, NVCC_APPEND_FLAGS="-DUNUSED")
    assert (kernel["name"], kernel["cache"].lower()) == ("scale", layout)
    assert kernel["origin"] == "compiled now"
    compiler, release = kernel["compiler"].split(", ", 1)
    assert Path(compiler).read_bytes().startswith(b"\x7fELF"), "nvcc itself, not a script around it"
    assert release in subprocess.check_output([NVCC, "--version"], text=True)
    assert "--gpu-architecture=sm_90a" in kernel["flags"]
    assert kernel["implicit"]["NVCC_APPEND_FLAGS"] == "-DUNUSED"
    version = subprocess.check_output(["gcc", "-dumpfullversion"], text=True).strip()
    assert kernel["implicit"]["host compiler"] == f"gcc {version}"
    assert kernel["tracked"] == [str(project.tracked)]
    assert kernel["files_read"] > 50

    before, times = project.contents(), project.untracked.stat()
    edit(project.untracked, "3.f", "5.f")
    os.utime(project.untracked, ns=(times.st_atime_ns, times.st_mtime_ns))
    for _ in range(2):
        kernel = project.kernel(command, 1, NVCC_APPEND_FLAGS="-DUNUSED")
        assert "hit" in project.text.split()
        assert kernel["origin"] == "taken from the cache"
        assert kernel["changed_files"] == [str(project.untracked)]
        assert f"{project.untracked} changed without entering the cache key" in project.text

    edit(project.untracked, "5.f", "3.f")
    project.kernel(command, 0, NVCC_APPEND_FLAGS="-DUNUSED")
    kernel = project.kernel(command, 1)
    assert kernel["changed_settings"] == ['NVCC_APPEND_FLAGS ("-DUNUSED", now "")']
    assert project.contents() == before


@needs_nvcc
@pytest.mark.parametrize("layout", ["deepjit", "deepgemm"])
def test_the_first_audit_tells_an_edit_from_a_touch(project, layout):
    command = project.library(layout=layout)
    assert project.run(command) == "miss\n"
    edit(project.untracked, "3.f", "5.f")
    assert project.kernel(command, 1)["changed_files"] == [str(project.untracked)]
    edit(project.untracked, "5.f", "3.f")
    kernel = project.kernel(command, 0)
    assert "gives the same code" in kernel["message"]
    assert "-O3" in kernel["flags"]
    assert kernel["implicit"] == "unknown"


@needs_nvcc
def test_the_first_audit_asks_a_script_on_the_path_that_stands_for_nvcc(project):
    script = project.folder / "bin/nvcc"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\nexec {NVCC} -DFACTOR=7.f "$@"\n')
    script.chmod(0o755)
    project.variables["PATH"] = f"{script.parent}:{os.environ['PATH']}"
    project.run(project.library())
    edit(project.untracked, "#endif", "#endif\n#undef FACTOR\n#define FACTOR 3.f")
    assert project.kernel(project.library(), 1)["changed_files"] == [str(project.untracked)]
    edit(project.untracked, "\n#undef FACTOR\n#define FACTOR 3.f", "")
    assert "gives the same code" in project.kernel(project.library(), 0)["message"]


@needs_nvcc
def test_changes_that_enter_the_key_or_follow_a_cleared_cache_pass(project):
    edit_tracked = f"sed -i 's/(x) \\*/(x) +/' {project.tracked}"
    run = " ".join(map(str, project.library()))
    report = project.audit(["sh", "-c", f"{run}; {edit_tracked}; {run}"], 0)
    assert [kernel["origin"] for kernel in report["kernels"]] == ["compiled now"] * 2
    # The same binary comes out, so only its time tells the new entry from the old.
    edit(project.untracked, "#endif", "#endif  // a comment")
    shutil.rmtree(project.cache)
    project.run(project.library())
    assert project.kernel(project.library(), 0)["origin"] == "taken from the cache"


@needs_nvcc
def test_another_installation_can_hit_the_entry(project):
    project.kernel(project.library(), 0)
    shutil.copytree(project.folder / "one", project.folder / "two")
    project.kernel(project.library(folder="two"), 0)
    other = project.folder / "two/include/vendor/factor.h"
    edit(other, "3.f", "5.f")
    assert project.kernel(project.library(folder="two"), 1)["changed_files"] == [str(other)]


@needs_nvcc
def test_a_process_that_outlives_an_edit_is_flagged_until_it_ends(project):
    server = project.start_audit(project.library(), "--json", "server.json", JIT_STAY="1")
    try:
        assert server.stdout.readline() == "miss\n"
        edit(project.tracked, "(x) *", "(x) +")
        assert f"{project.tracked} changed after" in server.stderr.readline()
        shutil.rmtree(project.cache)
        report = project.audit(project.library(), 1)
        assert [kernel["verdict"] for kernel in report["kernels"]] == ["passed"]
        assert report["stale_processes"][0]["under_another_audit"]
    finally:
        server.send_signal(signal.SIGTERM)
        server.communicate()
    assert server.returncode == 1
    report = json.loads((project.folder / "server.json").read_text())
    assert len(report["kernels"]) == 1, "the other command's kernel is not the server's"
    assert report["stale_processes"][0]["changed_files"] == [str(project.tracked)]
    project.audit(project.library(), 0)


@needs_nvcc
def test_a_process_that_builds_the_kernel_anew_is_not_stale(project):
    server = project.start_audit(project.library(), JIT_STAY="1")
    assert server.stdout.readline() == "miss\n"
    edit(project.tracked, "(x) *", "(x) +")
    output, _ = server.communicate("\n")
    assert server.returncode == 0, output


@needs_nvcc
def test_nothing_that_a_cache_names_is_run(project):
    project.run(project.library())
    mark, script = project.folder / "ran", project.folder / "nvcc"
    script.write_text(f"#!/bin/sh\ntouch {mark}\n")
    script.chmod(0o755)
    options = project.folder / "options"
    options.write_text(f"-wrapper {script}\n")
    (file,) = project.cache.glob("cache/*/meta.json")
    meta = json.loads(file.read_text())
    meta["compiler_info"]["path"] = str(script)
    meta["command"] = meta["command"].replace(NVCC, str(script)) + (
        f" -ccbin {script} --options-file {options} '-I$({script})' '-DA=`{script}`'"
        f" -Xcompiler=-O2,@{options} -include stdio.h,@{options} -D A,@{options}"
        f" '-Xcompiler=-O2;{script}' --run ; {script}"
    )
    file.write_text(json.dumps(meta))
    kernel = project.kernel(project.library(), 2)
    assert "not known to be harmless: -ccbin" in kernel["message"]
    assert not mark.exists()

    file.write_text("{")
    assert "it is not JSON" in project.kernel(project.library(), 2)["message"]


@needs_nvcc
def test_flags_that_deep_gemm_does_not_show_are_unknown(project):
    command = project.library("-DFACTOR=7.f", layout="deepgemm")
    project.run(command)
    kernel = project.kernel(command, 2)
    assert (kernel["flags"], kernel["compiler"]) == ("unknown", "unknown")


TRITON_PROGRAM = """
import triton
import triton.language as tl
import settings as chosen

@triton.jit
def scale(x, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(x + i, tl.load(x + i) * chosen.FACTOR)

source = triton.compiler.ASTSource(scale, {"x": "*fp32", "N": "constexpr"}, {"N": 64})
target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
kernel = triton.compile(source, target, {"num_warps": 2, "enable_fp_fusion": False})
open("kernel.cubin", "wb").write(kernel.asm["cubin"])
"""


def test_triton(project):
    triton = pytest.importorskip("triton")
    settings = project.folder / "settings.py"
    settings.write_text("import triton.language as tl\nFACTOR = tl.constexpr(3.0)\nOTHER = 1\n")
    (project.folder / "program.py").write_text(TRITON_PROGRAM)
    command = [sys.executable, "program.py"]
    kernel = project.kernel(command, 0)
    assert (kernel["name"], kernel["origin"]) == ("scale", "compiled now")
    assert kernel["compiler"] == f"Triton {triton.__version__}"
    assert {"arch=sm90", "num_warps=2", "enable_fp_fusion=false"} <= set(kernel["flags"])
    assert "-arch sm_90a" in kernel["notes"]["ptxas flags"]
    assert f"scale in {project.folder}/program.py" in kernel["tracked"]
    binary = (project.folder / "kernel.cubin").read_bytes()
    assert kernel["sha256"] == hashlib.sha256(binary).hexdigest()

    edit(settings, "OTHER = 1", "OTHER = 2")
    assert project.kernel(command, 0)["origin"] == "taken from the cache"
    edit(settings, "3.0", "5.0")
    assert project.kernel(command, 1)["changed_files"] == [f"FACTOR in {settings}"]
    assert (project.folder / "kernel.cubin").read_bytes() == binary, "Triton did miss the edit"
    assert "unknown" in project.kernel(command, 2, "--hashes", "none-yet")["message"]


def test_triton_constants_in_other_forms(project):
    pytest.importorskip("triton")
    start = "from triton.language import constexpr as c\n"
    files = {
        "settings.py": start + "from more import D\nif True:\n    A = c(3.1)\n"
        "OTHER, B = 1, c(3.2)\nclass Tuned:\n    C = c(3.3)\n",
        "more.py": start + "D = c(3.4)\n",
        "program.py": TRITON_PROGRAM.replace(
            "chosen.FACTOR", "chosen.A * chosen.B * chosen.Tuned.C * chosen.D"
        ),
    }
    for name, text in files.items():
        (project.folder / name).write_text(text)
    command = [sys.executable, "program.py"]
    project.kernel(command, 0)
    for name in ("settings.py", "more.py"):
        edit(project.folder / name, "c(3.", "c(5.")
    changed = project.kernel(command, 1)["changed_files"]
    assert sorted(name.split()[0] for name in changed) == list("ABCD")


@needs_nvcc
@pytest.mark.parametrize(
    "use",
    [
        "__launch_bounds__(SIZE) f(float* x) { *x = 1; }",
        "f(float* x) { __shared__ volatile float s[SIZE]; *x = s[threadIdx.x]; }",
    ],
)
def test_the_first_audit_sees_an_edit_that_changes_no_instruction(project, use):
    project.untracked.write_text("#define SIZE 256\n")
    (project.folder / "one/kernel.cu").write_text(
        f"#include <vendor/factor.h>\n__global__ void {use}\n"
    )
    project.run(project.library())
    edit(project.untracked, "256", "512")
    assert project.kernel(project.library(), 1)["changed_files"] == [str(project.untracked)]


def made_up_entry(project):
    """A Triton entry that depends on one file outside its key."""
    entry = project.cache / ("A" * 52)
    entry.mkdir(parents=True)
    for name, text in {
        "k.cubin": "code",
        "__grp__k.json": "{}",
        "k.source": 'loc("/k.py":1:1)',
        "k.json": json.dumps({"ir_override": str(project.untracked)}),
    }.items():
        (entry / name).write_text(text)
    os.utime(entry / "k.cubin", ns=(0, 0))
    return ["cat", entry / "k.cubin"]


def test_kept_hashes_of_version_1_are_read(project):
    command, kept = made_up_entry(project), project.folder / "kept"
    shutil.copytree(HERE / "jit-hashes-version-1", kept)
    kernel = project.kernel(command, 1, "--hashes", kept)
    assert kernel["changed_files"] == [str(project.untracked)]
    edit(project.untracked, project.untracked.read_text(), "as it was\n")
    project.kernel(command, 0, "--hashes", kept)
    edit(next(kept.glob("kernels/*")), '"version": 1', '"version": 2')
    assert "reads version 1" in project.kernel(command, 2, "--hashes", kept)["message"]


def test_a_kept_process_counts_only_on_its_own_system_and_while_it_runs(project):
    kept = shutil.copytree(HERE / "jit-hashes-version-1", project.folder / "kept")
    edit(next(kept.glob("files/*")), "/elsewhere/factor.h", str(project.untracked))
    (sample,) = kept.glob("processes/*")
    edit(sample, "4242", str(os.getpid()))
    edit(sample, "777777", Path("/proc/self/stat").read_text().rsplit(")")[-1].split()[19])
    project.audit(["true"], 2, "--hashes", kept)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    system = hashlib.sha256(f"{boot} {os.readlink('/proc/self/ns/pid')}".encode()).hexdigest()
    own = sample.rename(sample.with_name(f"{system[:16]}-{os.getpid()}.json"))
    (stale,) = project.audit(["true"], 1, "--hashes", kept)["stale_processes"]
    assert (stale["program"], stale["changed_files"]) == ("server", [str(project.untracked)])
    edit(own, '"start": "', '"start": "1')
    project.audit(["true"], 2, "--hashes", kept)
    assert not own.exists()


def test_a_command_that_fails_or_uses_no_cache_cannot_pass(project):
    assert "used no cache" in project.audit(["true"], 2)["summary"]
    assert "exited with status 3" in project.audit(["sh", "-c", "exit 3"], 2)["summary"]
    process = project.start_audit(["./absent"])
    assert "cannot run './absent': No such file" in process.communicate()[1]
    assert process.returncode == 2


def test_the_command_keeps_its_streams_and_leaves_nothing_running(project):
    process = project.start_audit(["sh", "-c", "setsid sleep 1000 & echo $!; cat"])
    lines = process.communicate("typed\n")[0].splitlines()
    assert lines[1] == "typed"
    status = Path(f"/proc/{lines[0]}/status")
    assert not status.exists() or "zombie" in status.read_text()
    assert "what it left running was ended" in lines[-1]


def test_no_secret_reaches_a_file(project):
    command = ["sh", "-c", 'cat "$0"', made_up_entry(project)[1], "--key=hunter2"]
    project.audit(command, 2, "--junit", "out.xml", "--html", "out.html", HF_TOKEN="hunter2")
    assert ET.parse(project.folder / "out.xml").find(".//error") is not None
    files = [file for file in project.folder.rglob("*") if file.is_file()]
    assert all("hunter2" not in text for text in [project.text, *map(Path.read_text, files)])
