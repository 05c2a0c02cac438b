"""The gate on a mock server. tests/gate/llama_server.sh has a real one."""

import json
import sys
import threading

import gate_server
import pytest
from gate_support import Gate, is_running

HEAD = 'baseline = "baseline"\n'
SUITE = '[[suite]]\nname = "chat"\ncases = "cases/*"\n'
START = f"start = {json.dumps([sys.executable, '-S', gate_server.__file__, '{port}'])}\n"


def behave(gate, **mode):
    gate.write("mode.json", json.dumps(mode))


@pytest.fixture
def gate(tmp_path):
    server = gate_server.serve(tmp_path)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    url = f"http://127.0.0.1:{server.server_port}/v1/"
    gate = Gate(tmp_path, f'{HEAD}{SUITE}url = "{url}"\n')
    gate.url, gate.bodies = url, server.bodies
    gate.write("cases/completion.json", '{"prompt": "abc", "max_tokens": 3}')
    gate.write("cases/embed.json", '{"input": "abc"}')
    gate.write("cases/tools.json", '{"messages": [], "tools": []}')
    yield gate
    server.shutdown()
    server.server_close()


def test_content_is_hashed_and_ids_are_not(gate):
    gate.record()
    assert set(gate.answers(says="5 tokens").values()) == {"same"}
    defaults = {"temperature": 0, "seed": 1, "model": "tiny", "cache_prompt": False}
    chat = {"messages": [{"role": "user", "content": "four"}], "max_tokens": 128}
    assert {**chat, **defaults} in gate.bodies
    assert {"prompt": "abc", "max_tokens": 3, **defaults} in gate.bodies
    assert {"input": "abc", "model": "tiny"} in gate.bodies
    for mode, changed, says in [
        ({"suffix": "!"}, ["a.prompt", "b.prompt"], "+four!"),
        ({"number": 0.10000000000000002}, ["embed.json"], "+0.10000000000000002"),
        ({"arguments": "{ }"}, ["tools.json"], "+weather { }"),
    ]:
        behave(gate, **mode)
        answers = gate.answers(status=1, says=says)
        assert [name for name in answers if answers[name] != "same"] == [
            "chat/cases/" + name for name in changed
        ]


def test_another_model_or_parameter_fails(gate):
    gate.record()
    behave(gate, models=["huge"])
    gate.check(status=1, says="server.model: tiny -> huge")
    behave(gate, models=["huge", "tiny"])
    gate.check(status=2, says="model_name")
    gate.add('model_name = "tiny"')
    gate.check()
    gate.add("parameters = { top_p = 0.7, stop = ['\U0001f30d'] }")
    gate.check(status=1, says="parameters.top_p: (none) -> 0.7\n")


def test_servers_of_other_kinds(gate):
    behave(gate, strict=True, health="/readyz", kind="vllm")
    gate.record()
    salts = [body["cache_salt"] for body in gate.bodies if "input" not in body]
    assert len(set(salts)) == len(salts)
    gate.check()


@pytest.mark.parametrize(
    ("mode", "status", "says"),
    [
        ({"sick": True}, 2, "status 503"),
        ({"kind": "llamacpp", "props": 401}, 2, "/props answered with status 401"),
        ({"status": 500}, 1, "status 500"),
        ({"answer": {"choices": []}}, 1, "of no use"),
        ({"answer": {"choices": [7], "data": [{"embedding": [None]}]}}, 1, "not a number"),
    ],
)
def test_a_sick_server_never_passes(gate, mode, status, says):
    gate.record()
    gate.add("startup_timeout = 0.5" if "sick" in mode else "")
    behave(gate, **mode)
    gate.check(status=status, says=says)
    gate.record(status=status, says=says)


def test_the_key_reaches_the_server_and_no_file(gate):
    key = "sk-only/for-the-server"
    gate.add('api_key_env = "GATE_KEY"')
    gate.record(status=2, says="GATE_KEY is not set")
    gate.variables = {"GATE_KEY": key + "\n"}
    behave(gate, key=key, suffix=key)
    printed = gate.record()
    behave(gate, key="another")
    reports = ["--junit", gate.folder / "r.xml", "--html", gate.folder / "r.html"]
    printed += gate.check(*reports, "--json", gate.folder / "r.json", status=1, says="[secret]")
    files = [file for file in gate.folder.rglob("*") if file.is_file()]
    assert "for-the-server" not in printed + "".join(file.read_text() for file in files)


def test_a_key_in_a_command_stays_out_of_the_baseline(tmp_path):
    words = ["./engine", "--api-key", "1-in-a-word", "2-in-a-word", "--key", "3-in-a-word"]
    words += ["-H", "x-api-key: 4-in-a-word", "-H", "X-Token:5-in-a-word", "--eos-token", "ending"]
    names = ["HF_TOKEN", "OPENAI_KEY", "LLAMA_API_KEYS"]
    variables = "".join(f'env.{name} = "{name}-in-a-variable"\n' for name in names)
    text = f"{HEAD}{SUITE}command = {json.dumps(words)}\n{variables}"
    gate = Gate(tmp_path, text, 'echo "$@" $HF_TOKEN')
    gate.record()
    assert b"-in-a-" not in b"".join(gate.stored().values())
    assert b"ending" in gate.stored()["suites/chat/metadata.json"]


def test_a_started_server_tells_its_model(tmp_path):
    gate = Gate(tmp_path, HEAD + SUITE + START)
    gate.write("m.gguf", "1")
    behave(gate, props=200, path="m.gguf")
    gate.record()
    gate.write("m.gguf", "2")
    behave(gate, props=200, path="m.gguf", models=["huge"])
    gate.check(status=1, says=["the model changed", "model.sha256", "tiny -> huge"])


def test_a_leak_between_requests_is_confirmed(tmp_path):
    suites = [SUITE.replace("chat", name).replace("*", name + ".*") + START for name in "ab"]
    gate = Gate(tmp_path, HEAD + "".join(suites) + SUITE + START)
    gate.record()
    behave(gate, leak=True)
    assert list(gate.answers(status=1).values()) == ["same", "changed", "changed", "changed"]


def test_a_started_server_is_shared_and_then_ended(tmp_path):
    gate = Gate(tmp_path, HEAD + SUITE + START + SUITE.replace("chat", "text") + START)
    gate.add('endpoint = "completion"')
    gate.record()
    assert gate.stored()["suites/text/cases/b.prompt/content"] == b"ruof"
    assert len((tmp_path / "pids").read_text().split()) == 1
    behave(gate, die=True)
    gate.check("--suite", "chat", status=1, says=["status 9", "out of memory"])
    behave(gate, trickle=True)
    gate.add("timeout = 0.5")
    answers = gate.answers("--suite", "text", status=1, says="timed out")
    assert list(answers.values()) == ["error", "not-run"]
    assert not any(map(is_running, (tmp_path / "pids").read_text().split()))


def test_it_does_not_start_a_server_where_another_answers(gate):
    gate.add('start = ["sleep", "1000"]')
    gate.record(status=2, says="another one answers")


def test_a_patrol_alerts_on_length(gate):
    gate.record()
    words = ["--rounds", 1, "--", "sh", "-c", f'echo "$OPDIFF_ALERT" > "{gate.folder}/alert"']
    gate.run("patrol", *words, status=0)
    assert not (gate.folder / "alert").exists()
    behave(gate, tokens=9)
    gate.run("patrol", *words, status=0)
    assert "is 9, and is usually 5" in (gate.folder / "alert").read_text()


def test_the_starter_set_and_bad_requests(gate, opdiff_command):
    assert opdiff_command("gate", "init", "new", "--url", gate.url).returncode == 0
    assert opdiff_command("gate", "record", "new/gate.toml", "--reason", "first").returncode == 0
    gate.record()
    gate.write("cases/a.prompt", "\ufeffone\r\ntwo\r\nthree")
    gate.check()
    for content in ('{"prompt": "a", "stream": true}', "{}", "[1", b"\xff\xfe{"):
        gate.write("cases/tools.json", content)
        gate.check(status=2, says="tools.json")
