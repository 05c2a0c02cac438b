import json

import pytest

MIXED = ["--target", "cpu,faulty:rope-always-interleaved", "--op", "rope,glu", "--path", "bf16"]
MIXED += [
    "--set",
    "tokens=3,17",
    "--set",
    "dim=16",
    "--set",
    "max_position=99",
    "--set",
    "invariant=true",
]
SMALL = ["--target", "cpu", "--op", "glu", "--path", "bf16"]


def verdicts_of(report):
    return report["verdict"], [
        (
            section["target"],
            section["op"],
            section["verdict"],
            section["not_covered"],
            [cause["kind"] for cause in section["causes"]],
            sorted((c["case"], c["status"], c.get("reproduce")) for c in section["cases"]),
        )
        for section in report["sections"]
    ]


@pytest.fixture
def shards(opdiff_command):
    def run(count, *options):
        for i in range(1, count + 1):
            opdiff_command("run", *options, "--shard", f"{i}/{count}", "--json", "s{shard}.json")
        return [f"s{i}.json" for i in range(1, count + 1)]

    return run


@pytest.mark.parametrize(
    "options",
    [MIXED, ["--target", "cpu", "--case", "glu path=bf16 rows=2 n=9"]],
    ids=["suites", "more shards than cases"],
)
def test_shards_merge_to_the_whole(opdiff_command, shards, options):
    whole = opdiff_command("run", *options, "--json", "-")
    merged = opdiff_command("merge", *reversed(shards(3, *options)), "--json", "-")
    assert merged.returncode == whole.returncode < 2, merged.stderr
    assert verdicts_of(json.loads(merged.stdout)) == verdicts_of(json.loads(whole.stdout))


def test_the_merge_sees_that_a_whole_family_was_skipped(opdiff_command, shards, tmp_path):
    (tmp_path / "k.py").write_text(
        "import opdiff\n"
        "def gemm(a, b):\n"
        "    if abs(a).max() < 0.01: raise opdiff.Unsupported('too small')\n"
        "    return a @ b\n"
    )
    files = shards(2, "--target", "k.py:gemm", "--op", "gemm", "--path", "fp32", "--set", "k=16")
    result = opdiff_command("merge", *files)
    assert result.returncode == 2
    assert "no case was judged of: tiny" in result.stdout


def test_a_shard_with_one_shape_still_finds_a_kernel_that_remembers(
    opdiff_command, shards, tmp_path
):
    (tmp_path / "k.py").write_text(
        "first = []\n"
        "def gemm(a, b):\n"
        "    first.append(a.shape[1])\n"
        "    return a @ b * (a.shape[1] == first[0])\n"
    )
    options = ["--op", "gemm", "--path", "fp32", "--set", "m=4", "--set", "n=8", "--set", "k=8,64"]
    assert opdiff_command("merge", *shards(2, "--target", "k.py:gemm", *options)).returncode == 1


def test_the_merge_refuses_what_is_not_one_whole_run(opdiff_command, shards, build_gemm):
    def refusal(*files):
        result = opdiff_command("merge", *files)
        assert result.returncode == 2
        return result.stderr

    one, two = shards(2, *SMALL)
    assert "shard 1/2 is missing" in refusal(two)
    assert "shard 2/2 is repeated" in refusal(one, two, two)
    opdiff_command("run", *SMALL, "--seed", "1", "--shard", "2/2", "--json", two)
    assert "of different runs" in refusal(one, two)
    opdiff_command("run", *SMALL, "--set", "deterministic=true", "--shard", "2/2", "--json", two)
    assert "of different runs" in refusal(one, two)
    opdiff_command("run", *SMALL, "--json", two)
    assert "not the report of a shard" in refusal(one, two)
    shards(2, "--target", build_gemm("k.so"), "--set", "k=16")
    build_gemm("k.so", "-O1")
    opdiff_command("run", "--target", "k.so", "--set", "k=16", "--shard", "2/2", "--json", two)
    assert "different builds of k.so" in refusal(one, two)


@pytest.mark.parametrize(
    ("variables", "index", "count"),
    [
        (
            "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1",
            2,
            4,
        ),
        ("PMI_RANK=0 PMI_SIZE=2", 1, 2),
        ("SLURM_ARRAY_TASK_ID=5 SLURM_ARRAY_TASK_MIN=3 SLURM_ARRAY_TASK_COUNT=4", 3, 4),
        (
            "SLURM_ARRAY_TASK_ID=1 SLURM_ARRAY_TASK_COUNT=2 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=3",
            5,
            6,
        ),
    ],
)
def test_a_launcher_gives_the_shard(opdiff_command, monkeypatch, tmp_path, variables, index, count):
    assert "none of" in opdiff_command("run", *SMALL, "--shard", "auto").stderr
    for setting in variables.split():
        monkeypatch.setenv(*setting.split("="))
    opdiff_command("run", *SMALL, "--shard", "auto", "--json", "part.json")
    shard = json.loads((tmp_path / f"part-{index}.json").read_text())["shard"]
    assert (shard["index"], shard["count"]) == (index, count)


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "1/0", "a/b", "1/2/3"])
def test_a_shard_that_cannot_be_is_refused(opdiff_command, text):
    assert "I from 1 to N" in opdiff_command("run", *SMALL, "--shard", text).stderr


def test_a_gate_merges_too(opdiff_command, tmp_path):
    (tmp_path / "gate.toml").write_text(
        'baseline = "b"\n[[suite]]\nname = "echo"\ncases = "*.prompt"\n'
        'command = ["cat", "{input}", "end"]\n'
    )
    for name in ("1.prompt", "2.prompt", "3.prompt", "end"):
        (tmp_path / name).write_text(name)
    assert opdiff_command("gate", "record", "gate.toml", "--reason", "first").returncode == 0
    for end, status in [("end", 0), ("another", 1)]:
        (tmp_path / "end").write_text(end)
        for shard in ("1/2", "2/2"):
            opdiff_command(
                "gate", "check", "gate.toml", "--shard", shard, "--json", "g{shard}.json"
            )
        assert opdiff_command("merge", "g1.json", "g2.json").returncode == status
    assert opdiff_command("merge", "g2.json").returncode == 2
