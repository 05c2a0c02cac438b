"""Which files the gate hashes, which it leaves out, and which it never writes over."""

import json

import pytest
from gate_support import SMALLEST, Gate

A = "chat/cases/a.prompt"


def command(*words, more=""):
    return SMALLEST.replace('"{input}"]', json.dumps(["{input}", *words])[1:]) + more + "\n"


def test_a_switch_between_declared_models_fails(tmp_path):
    models = 'model = "m/*.gguf"'
    gate = Gate(tmp_path, command("{model}", "--draft", "m/a.gguf", more=models), 'cat "$2"')
    gate.write("m/a.gguf", "a")
    gate.write("m/b.gguf", "b")
    assert "no model is hashed" not in gate.record()
    gate.write("gate.toml", command("{model}", "--draft", "m/b.gguf", more=models))
    gate.check(status=1, says="{model#2}")


@pytest.mark.parametrize("text", [command("--model", "m"), command(more='env = { MODEL = "m" }')])
def test_a_model_folder_counts_with_its_links_and_without_caches(tmp_path, text):
    gate = Gate(tmp_path, text)
    gate.write("m/config.json", "{}")
    gate.write("real/weights", "1")
    (tmp_path / "m/linked").symlink_to("../real")
    (tmp_path / "real/back").symlink_to("../m")
    gate.record()
    gate.write("m/__pycache__/x.pyc", "")
    gate.check()
    gate.write("real/weights", "2")
    gate.check(status=1, says="linked/weights")


def test_a_file_that_the_command_writes_is_no_model(tmp_path):
    gate = Gate(tmp_path, command("--save", "out.pt"), 'tee "$3" < "$1"')
    gate.record(says="no model is hashed for 'chat'")
    gate.check()
    (tmp_path / "out.pt").unlink()
    gate.check()


def test_hidden_and_large_dumps_and_binary_output(tmp_path):
    def engine(hidden=1, end=1, tokens=r"\001\012\005"):
        large = f'(head -c 1100000 /dev/zero; echo "$2" {end}) > "$2/large"'
        gate.engine(f'echo {hidden} > "$2/.hidden"; {large}; printf "{tokens}"')

    gate = Gate(tmp_path, command("{output}").replace("*.prompt", "a.prompt"))
    engine()
    gate.record()
    engine(hidden=2, end=2, tokens=r"\001\015\005 ")
    assert "the same: " not in gate.check(status=1, says=[".hidden", "files/large", "stdout"])


@pytest.mark.parametrize("word", ["{ouput}", "--file={inptu}", "{Output}/x", "{out}", "{port}"])
def test_a_misspelt_placeholder_is_refused(tmp_path, word):
    Gate(tmp_path, command(word)).record(status=2, says="placeholder")


def test_other_braces_and_an_upper_case_extension(tmp_path):
    words = ['{"text": 1}', "NR==1{next}{print}", "${input_file}", "{{text_a}}", "{}", "{name}"]
    gate = Gate(tmp_path, command(*words))
    gate.write("cases/C.PROMPT", "five")
    gate.record(says="C.PROMPT")
    gate.write("engine", "#!/bin/sh\r\ncat\r\n")
    gate.check(status=2, says="CRLF")


def test_no_report_or_history_is_written_over_an_input(tmp_path):
    operators = '[[suite]]\nname = "k"\ntarget = "k.so"'
    gate = Gate(tmp_path, command("--model=m.gguf", more='tokenizer = "t*.json"\n' + operators))
    for name in ("m.gguf", "k.so", "t1.json", "notes"):
        gate.write(name, "mine")
    gate.write("cases/empty.prompt", "")
    for option, names in [
        ("--json", ["engine", "m.gguf", "k.so", "t1.json"]),
        ("--history", ["notes", "cases/a.prompt", "cases/empty.prompt"]),
    ]:
        for file in (tmp_path / name for name in names):
            before = file.read_bytes()
            gate.check(option, file, status=2, says=file.name)
            assert file.read_bytes() == before


def test_record_keeps_a_users_files_among_its_own(tmp_path):
    gate = Gate(tmp_path)
    gate.record()
    gate.write("baseline/suites/chat/cases/b.prompt/why", "mine")
    (tmp_path / "cases/b.prompt").unlink()
    gate.record()
    assert [text for name, text in gate.stored().items() if "b.prompt" in name] == [b"mine"]
    gate.write("baseline/suites/chat/cases/b.prompt/input", "mine")
    gate.write("cases/b.prompt", "four")
    gate.record(status=2, says="in the way")


def test_an_accepted_drift_ends_with_the_next_recording(tmp_path):
    gate = Gate(tmp_path, engine="echo old")
    gate.record()
    gate.engine("echo new")
    new = gate.cases(status=1)[A]["hash"]
    gate.run("accept", "--case", A, "--hash", new, "--reason", "r", "--impact", "i", status=0)
    assert gate.answers(status=1)[A] == "accepted"
    for prompt in ("another", "one\ntwo\nthree\n"):
        gate.write("cases/a.prompt", prompt)
        gate.engine("echo old")
        gate.record()
        gate.engine("echo new")
        assert gate.answers(status=1, says="no longer applies")[A] == "changed"
