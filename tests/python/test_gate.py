"""The gate on commands: what passes, what fails, and what cannot be judged."""

import hashlib
import json
import shutil
import struct
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from gate_support import SMALLEST, Gate

A, B = "chat/cases/a.prompt", "chat/cases/b.prompt"
DRIFTING = 'tr a-z A-Z < "$1" | sed s/TWO/TOO/'


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "a [gate]")
    gate.record()
    return gate


def test_the_baseline_is_readable_and_check_leaves_it_alone(gate):
    stored = gate.stored()
    assert stored["suites/chat/cases/b.prompt/input"] == b"four\n"
    assert stored["suites/chat/cases/b.prompt/stdout"] == b"FOUR\n"
    assert gate.cases()[B]["hash"] == hashlib.sha256(b"FOUR\n").hexdigest()
    gate.engine(DRIFTING)
    gate.check(status=1, says=[" ONE\n", "-TWO\n", "+TOO\n", "a second run confirms"])
    gate.check("--json", gate.baseline / "report.json", status=2, says="inside")
    assert gate.stored() == stored


def test_a_new_build_with_equal_outputs_passes(gate):
    gate.engine('cat "$1" | tr a-z A-Z')
    gate.check(says=["new build", "target.sha256"])


@pytest.mark.parametrize(
    ("edit", "status"),
    [("s/$/ \\t\\r/", 0), ("s/^/ /", 1), ("s/O/o/", 1), ("$s/$/\\n/", 1), ("s/$/\\x00/", 1)],
)
def test_only_line_ends_and_trailing_space_are_normalised(gate, edit, status):
    gate.engine(f"tr a-z A-Z < \"$1\" | sed '{edit}'")
    gate.check(status=status)


def test_a_diff_shows_where_a_long_line_parts(tmp_path):
    gate = Gate(tmp_path, engine="printf %0900d 0; echo ' river'")
    gate.record()
    gate.engine("printf %0900d 0; echo ' rover'")
    gate.check(status=1, says=["0 river\n", "0 rover\n"])


def test_cases_that_come_go_or_change_fail_in_any_tier(gate):
    gate.write("cases/c.prompt", "five")
    (gate.folder / "cases/b.prompt").unlink()
    gate.write("cases/a.prompt", "ONE\ntwo\nthree\n")
    assert gate.answers(status=1) == {A: "input", B: "vanished", "chat/cases/c.prompt": "added"}
    gate.record()
    gate.write("gate.toml", SMALLEST.replace('"chat"', '"talk"'))
    assert set(gate.answers(status=1).values()) == {"added", "vanished"}


def test_no_file_of_the_baseline_can_be_changed_or_lost(gate):
    for name, content in gate.stored().items():
        file = gate.baseline / name
        for damaged in (content + b"\n", content[: len(content) // 2], None):
            file.unlink() if damaged is None else file.write_bytes(damaged)
            before = gate.stored()
            gate.check(status=2, says="damaged")
            assert gate.stored() == before
        file.write_bytes(content)
    (gate.baseline / "manifest.json").unlink()
    gate.record(reason="repair")
    gate.check()
    assert gate.reasons() == ["a reason", "repair"]
    shutil.rmtree(gate.baseline)
    gate.check(status=2, says="no baseline")
    assert not gate.baseline.exists()


def test_record_needs_a_reason_a_steady_output_and_success(gate):
    stored = gate.stored()
    gate.run("record", status=2, says="--reason")
    gate.record(reason=" ", status=2, says="reason")
    gate.engine("echo $$")
    gate.record(status=1, says="differs between two runs")
    gate.engine('tr a-z A-Z < "$1"; echo out of memory >&2; exit 3')
    gate.record(status=1, says=["status 3", "out of memory"])
    gate.check(status=1, says="status 3")
    assert gate.stored() == stored


def test_record_destroys_nothing_of_the_users(gate):
    gate.write("baseline/NOTES.md", "mine")
    gate.record()
    assert gate.stored()["NOTES.md"] == b"mine"
    gate.write("papers/manifest.json", "{}")
    for folder in ("papers", "cases", ".", "..", "engine"):
        gate.write("gate.toml", SMALLEST.replace('= "baseline"', f'= "{folder}"'))
        gate.record(status=2)
    assert (gate.folder / "papers/manifest.json").read_text() == "{}"


def test_names_stay_inside_the_baseline(tmp_path):
    gate = Gate(tmp_path / "gate", SMALLEST.replace("cases/*", "../**/*").replace("chat", ".."))
    gate.write("../far/-$(touch x) <b>\n.prompt", "five")
    before = set(tmp_path.rglob("*"))
    gate.record()
    new = {file for file in set(tmp_path.rglob("*")) - before if gate.baseline not in file.parents}
    assert new == {gate.baseline, gate.folder / "gate.history.jsonl"}
    assert len(gate.answers("--html", tmp_path / "page.html")) == 3
    assert "<b>" not in (tmp_path / "page.html").read_text()


def test_a_mismatch_that_does_not_repeat_is_unstable(gate):
    gate.engine('[ -e slip ] && rm slip && echo oops; tr a-z A-Z < "$1"')
    gate.write("slip", "")
    assert gate.answers(says=["1 UNSTABLE", "+oops"]) == {A: "unstable", B: "same"}
    gate.write("slip", "")
    gate.check("--strict", status=1)


@pytest.mark.parametrize("place", ["{output}", "dumps"])
def test_inner_drift_shows_though_the_text_is_the_same(tmp_path, place):
    text = SMALLEST.replace('"{input}"', f'"{place}"') + f'files = "{place}/*.bin"\n'
    engine = 'mkdir -p "$1"; printf "a" > "$1/layer0.bin"; %s cat; echo "wrote $1"'
    gate = Gate(tmp_path, text, engine % 'printf "\\0 \\n" > "$1/layer1.bin";')
    gate.record()
    gate.check()
    gate.engine(engine % 'printf "\\0\\t\\n" > "$1/layer1.bin";')
    gate.check(status=1, says=["layer1.bin: ", "offset 1", "the same: stdout", "layer0.bin\n"])
    gate.engine(engine % "")
    gate.check(status=1, says="layer1.bin: it is gone")
    gate.engine("cat")
    gate.check(status=1, says="wrote no file")


def gguf(tensor_type=1, token=b"a"):
    def text(value):
        return struct.pack("<Q", len(value)) + value

    tokens = text(b"tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 1) + text(token)
    tensor = text(b"w") + struct.pack("<IQIQ", 1, 32, tensor_type, 0)
    return b"GGUF" + struct.pack("<IQQ", 3, 1, 1) + tokens + tensor


def test_a_changed_model_tokenizer_or_parameter_fails_with_equal_outputs(tmp_path):
    text = SMALLEST.replace('"{input}"', '"{input}", "-m", "m.gguf", "--top-k", "1"')
    text += 'tokenizer = "t.json"\nthreads = 2\nenv = { MODE = "a" }\n'
    gate = Gate(tmp_path, text)
    gate.write("m.gguf", gguf())
    gate.write("t.json", "{}")
    gate.record()
    for name, content, says in [
        ("m.gguf", gguf(tensor_type=8), ["in the quantisation", "1 x F16 -> 1 x Q8_0"]),
        ("m.gguf", gguf(token=b"b"), ["in the tokenizer", "model.tokenizer.ggml.tokens"]),
        ("m.gguf", gguf()[:30], "the model changed"),
        ("t.json", "{ }", "tokenizer.sha256"),
        ("gate.toml", text.replace('"1"', '"2"'), "a parameter changed"),
        ("gate.toml", text.replace("= 2", "= 3"), "threads: 2 -> 3"),
        ("gate.toml", text.replace('"a"', '"b"'), "env.MODE: a -> b"),
    ]:
        before = (tmp_path / name).read_bytes()
        gate.write(name, content)
        assert set(gate.answers(status=1, says=says).values()) == {"same"}
        gate.write(name, before)
    (tmp_path / "m.gguf").rename(tmp_path / "moved.gguf")
    gate.write("gate.toml", text.replace("m.gguf", "moved.gguf"))
    gate.check()


def test_another_library_with_other_outputs_is_not_judged(tmp_path):
    def build(source, *arguments):
        words = ["cc", "-xc", "-", "-xnone", *arguments]
        subprocess.run(words, input=source.encode(), cwd=tmp_path, check=True)

    def library(body):
        build(f"int answer(void) {{ {body}; }}", "-shared", "-fPIC", "-o", "libanswer.so")

    gate = Gate(tmp_path)
    library("return 1")
    main = '#include <stdio.h>\nint answer(void); int main(void) { printf("%d", answer()); }'
    build(main, "-o", "engine", "-L.", "-lanswer", "-Wl,-rpath,$ORIGIN")
    gate.record()
    library("volatile int one = 1; return one")
    gate.check(says="library.libanswer.sha256")
    library("return 2")
    answers = gate.answers(status=2, says=["library.libanswer.sha256", "new baseline", "engine in"])
    assert set(answers.values()) == {"environment"}
    gate.add('engine = "*.so"')
    gate.record()
    library("return 3")
    gate.check(status=1, says="engine.libanswer.so.sha256")


def test_an_accepted_drift_covers_one_case_and_one_hash(gate):
    def accept(case, new, impact='None: "a synonym"\nof two', status=0):
        words = ["--case", case, "--hash", new, "--reason", "new table", "--impact", impact]
        gate.run("accept", *words, status=status)

    stored = gate.stored()
    gate.engine(DRIFTING)
    new = gate.cases(status=1)[A]["hash"]
    accept(A, new, impact="", status=2)
    accept(A, new[:12], status=2)
    accept("chat/*", new, status=2)
    assert gate.file.read_text() == SMALLEST
    accept(A, new)
    accept(A, "0" * 64, status=2)
    reports = [gate.folder / name for name in ("r.xml", "r.html", "report.json")]
    answers = gate.answers("--junit", reports[0], "--html", reports[1], says="new table")
    assert answers == {A: "accepted", B: "same"}
    assert all("a synonym" in report.read_text() for report in reports)
    ElementTree.parse(reports[0])
    assert gate.stored() == stored

    gate.engine('printf "ONE\\nTOO\\nTHREE\\n"')
    assert gate.answers(status=1) == {A: "accepted", B: "changed"}
    gate.engine(DRIFTING + " | sed s/ONE/WON/")
    assert gate.answers(status=1, says="new table") == {A: "changed", B: "same"}
    gate.record(says="no longer applies")
    gate.engine(DRIFTING)
    gate.check(status=1)


def test_tiers_tags_and_suites(gate):
    gate.add('[[suite.group]]\ncases = "cases/b.*"\ntier = "Pull request"\ntags = "long"')
    gate.add('[[suite]]\nname = "cat"\ncases = "cases/a.*"\ncommand = "cat"\ntier = "release"')
    gate.check("--tier", "quick", status=1, says="not in the baseline")
    gate.record("--suite", "cat")
    assert list(gate.answers("--tier", "quick", says="1 not chosen")) == [A]
    assert list(gate.answers("--tier", "pull-request")) == [A, B]
    assert list(gate.answers()) == [A, B, "cat/cases/a.prompt"]
    assert list(gate.answers("--tag", "long")) == [B]
    gate.check("--tag", "long", "--tier", "quick", status=2, says="no case ran")
    gate.check("--tag", "lung", status=2, says="long")
    gate.engine(DRIFTING)
    gate.record("--suite", "cat")
    gate.check(status=1)


def test_independent_models_run_at_once(tmp_path):
    suite = (
        '[[suite]]\nname = "{0}"\ncases = "cases/a.prompt"\ncommand = ["./engine", "{0}", "{1}"]\n'
    )
    text = 'baseline = "baseline"\n' + suite.format("x", "y") + suite.format("y", "x")
    Gate(tmp_path, text, "touch .$1; until [ -e .$2 ]; do sleep 0.01; done; echo $1").record(
        timeout=60
    )


def test_the_history_tells_when_a_case_first_changed(gate):
    log = gate.folder / "gate.history.jsonl"
    gate.check("--label", "good")
    start = log.read_bytes() + b'{"cut sho'
    log.write_bytes(start)
    gate.engine(DRIFTING)
    gate.check("--label", "culprit", status=1)
    gate.check("--label", "later", status=1, says="culprit")
    gate.record("--label", "reviewed")
    assert log.read_bytes().startswith(start)
    gate.run("history", "--json", gate.folder / "h.json", status=0, says="1 line could not be read")
    (change,) = json.loads((gate.folder / "h.json").read_text())["changes"]
    assert (change["case"], change["runs"]) == (A, 2)
    assert "good" in change["last_matched"]
    assert "culprit" in change["first_differed"]
    assert "reviewed" in change["until"]


def test_a_patrol_alerts_on_a_mismatch_and_on_latency(gate):
    def patrol(rounds, status):
        alerts.write_text("")
        gate.run("patrol", "--rounds", rounds, status=status)
        return alerts.read_text()

    alerts = gate.folder / "alerts"
    gate.run("patrol", status=2, says="alert")
    gate.add('[patrol]\nevery = "10ms"\nalert = ["sh", "-c", "cat $OPDIFF_REPORT - >> alerts"]')
    assert A + ":" not in patrol(1, 0)
    # The usual latency comes from the history, where it is made nothing.
    log = gate.folder / "gate.history.jsonl"
    entry = json.loads(log.read_text().splitlines()[-1])
    for case in entry["suites"][0]["cases"]:
        case[4] = 0
    log.write_text(3 * (json.dumps(entry) + "\n"))
    gate.engine('sleep 0.11; tr a-z A-Z < "$1"')
    assert f"the latency of {A}" in patrol(1, 0)
    gate.engine(DRIFTING)
    assert patrol(2, 1).count(f"{A}: the output changed") == 2
    gate.run("patrol", "--rounds", 1, "--", "false", status=1, says="alert was not raised")


def test_init_writes_a_gate_that_works_and_overwrites_nothing(tmp_path, opdiff_command):
    Gate(tmp_path)
    assert opdiff_command("gate", "init", "new", "--", "./engine", "{input}").returncode == 0
    assert opdiff_command("gate", "record", "new/gate.toml", "--reason", "first").returncode == 0
    done = opdiff_command("gate", "check", "new/gate.toml")
    assert done.returncode == 0
    for name in ("empty", "punctuation", "unicode", "control", "long", "turns"):
        assert f"cases/{name}.prompt: the same" in done.stdout
    assert opdiff_command("gate", "init").returncode == 2
    assert (tmp_path / "gate.toml").read_text() == SMALLEST


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("cases =", "casse =", ["line 5", "casse"]),
        ('["./engine", "{input}"]', '"./engine {input}"', ["line 6", "list of words"]),
        ("{input}", "{inptu}", "inptu"),
        ("{input}", "{model}", "has no model"),
        ("./engine", "./nothing", "no program"),
        ("./engine", "engine", "'./engine'"),
        ("*.prompt", "*.promt", "matches no file"),
        ("name =", 'url = "x"\nname =', "exactly one"),
        ("name =", "timeout = -1\nname =", "line 4"),
        ("name =", 'model = "gone.gguf"\nname =', "gone.gguf"),
        ("baseline =", "version = 2\nbaseline =", "version 1"),
        ("[[suite]]", "[[suite]", "line 3"),
        ("[[suite]]", '[[accept]]\ncase = "chat/*"\n[[suite]]', "hash is missing"),
    ],
)
def test_a_bad_gate_file_names_the_cause(tmp_path, old, new, says):
    gate = Gate(tmp_path, SMALLEST.replace(old, new))
    gate.record(status=2, says=says)
    assert not gate.baseline.exists()


def test_a_gate_file_as_people_save_it(gate):
    text = SMALLEST.replace("[[suite]]", "[Suite]").replace("cases/*.prompt", "./cases/")
    gate.write("gate.toml", "\ufeff" + text.replace("name", "Name").replace("\n", "\r\n"))
    gate.check()


def test_files_of_version_1_are_read(tmp_path):
    gate = Gate(tmp_path)
    shutil.copytree(Path(__file__).parent / "gate-version-1", tmp_path, dirs_exist_ok=True)
    assert gate.answers() == {A: "same", B: "same"}
    gate.run("history", status=0, says="3 runs, with 0 changes")
