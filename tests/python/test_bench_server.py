"""opdiff bench server, on the gate's mock. Each limit is one that any speed meets, or none."""

import json
import sys
import threading

import gate_server
import pytest

SUITE = 'baseline = "baseline"\n[[suite]]\nname = "chat"\ncases = "*.prompt"\n'


@pytest.fixture
def server(tmp_path):
    server = gate_server.serve(tmp_path)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    (tmp_path / "gate.toml").write_text(f'{SUITE}url = "http://127.0.0.1:{server.server_port}"\n')
    for name in "abc":
        (tmp_path / f"{name}.prompt").write_text(name)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def bench(opdiff_command, server, tmp_path):
    def run(*arguments, **mode):
        (tmp_path / "mode.json").write_text(json.dumps(mode))
        return opdiff_command("bench", "server", "gate.toml", *arguments, "--json", "-")

    return run


def verdicts(done):
    (suite,) = json.loads(done.stdout)["suites"]
    return done.returncode, {check["name"]: check["verdict"] for check in suite["checks"]}


def test_a_server_within_its_limits_passes(bench, server, tmp_path):
    done = bench("--latency", "p95=1h", "--tokens-per-second", 0.001, "--clients", 3)
    names = ["answers", "latency p95", "tokens per second"]
    assert verdicts(done) == (0, dict.fromkeys(names, "passed"))
    (suite,) = json.loads(done.stdout)["suites"]
    assert (suite["requests"], suite["tokens"]) == (21, 105)
    asked = [body["messages"][0]["content"] for body in server.bodies]
    assert [asked.count(name) for name in "abc"] == [8, 8, 8]  # with one each to warm it up
    assert not (tmp_path / "baseline").exists()


def test_each_missed_limit_is_named(bench):
    done = bench("--latency", "median=1h", "--latency", "max=1e-9", "--requests-per-second", "1e9")
    status, found = verdicts(done)
    assert status == 1
    assert [name for name in found if found[name] == "failed"] == [
        "latency max",
        "requests per second",
    ]


def test_errors_and_uncounted_tokens_are_no_pass(bench):
    assert verdicts(bench("--latency", "max=1h", status=500)) == (1, {"answers": "failed"})
    assert bench("--tokens-per-second", 1, tokens=0).returncode == 2


def test_a_key_stays_out_of_the_report(bench, tmp_path, monkeypatch):
    monkeypatch.setenv("OUR_KEY", "not-the-right-one")
    with (tmp_path / "gate.toml").open("a") as file:
        file.write('api_key_env = "OUR_KEY"\n')
    done = bench(key="the-right-one")
    assert done.returncode != 0
    assert "is not our key" in done.stdout
    assert "not-the-right-one" not in done.stdout + done.stderr


def test_a_server_is_started_for_it(bench, tmp_path):
    words = [sys.executable, "-S", gate_server.__file__, "{port}"]
    (tmp_path / "gate.toml").write_text(f"{SUITE}start = {json.dumps(words)}\n")
    assert bench("--requests", 2).returncode == 0
    (tmp_path / "gate.toml").write_text(f'{SUITE}start = ["false", "{{port}}"]\n')
    assert bench().returncode == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--latency", "2s"], "p95=2s"),
        (["--latency", "p99=1s", "--requests", 20], "p99 needs at least 100 requests"),
        (["--suite", "other"], "chat"),
    ],
)
def test_misuse_sends_nothing(bench, server, arguments, cause):
    done = bench(*arguments)
    assert (done.returncode, server.bodies) == (2, [])
    assert cause in done.stderr
