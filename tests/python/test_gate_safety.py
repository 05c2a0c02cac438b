"""Whatever happens, the baseline is whole and no process is left. tests/gate/ goes further."""

import resource
import signal
import subprocess

import pytest
from gate_support import SMALLEST, Gate, is_running, wait_for

# It ignores SIGTERM, and leaves a daemon in a session of its own.
HANGS = """trap '' TERM
(setsid sh -c 'echo $$ >> pids; exec sleep 1000' &)
echo $$ >> pids
exec sleep 1000"""


def pids(gate):
    file = gate.folder / "pids"
    return file.read_text().split() if file.exists() else []


@pytest.mark.parametrize("line", ['command = ["./engine"]', 'start = ["./engine", "{port}"]'])
def test_a_hung_engine_times_out_and_leaves_no_process(tmp_path, line):
    limit = "timeout" if "command" in line else "startup_timeout"
    text = SMALLEST.replace('command = ["./engine", "{input}"]', f"{line}\n{limit} = 1")
    gate = Gate(tmp_path, text.replace("*", "a"), HANGS)
    if "command" in line:
        gate.record(status=1, says="timed out after 1 s")
    else:
        gate.record(status=2, says="not healthy")
    assert pids(gate)
    assert not any(map(is_running, pids(gate)))


def test_killing_opdiff_leaves_no_process(tmp_path):
    gate = Gate(tmp_path, engine=HANGS)
    with subprocess.Popen(gate.words("record", "--reason", "x")) as recorder:
        wait_for(lambda: len(pids(gate)) == 2)
        recorder.kill()
    wait_for(lambda: not any(map(is_running, pids(gate))))


@pytest.mark.parametrize("handler", [signal.SIG_IGN, signal.SIG_DFL])
def test_a_write_that_fails_or_kills_leaves_the_old_baseline(tmp_path, handler):
    def limit():
        signal.signal(signal.SIGXFSZ, handler)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    gate = Gate(tmp_path, engine="echo ok")
    gate.record()
    stored = gate.stored()
    gate.write("cases/b.prompt", "x" * 10000)
    status = 2 if handler == signal.SIG_IGN else -signal.SIGXFSZ
    gate.record(status=status, preexec_fn=limit)
    assert gate.stored() == stored
    gate.record()
    gate.check()
    assert not list(tmp_path.glob(".*"))


def test_recorders_and_checks_at_once(tmp_path):
    gate = Gate(tmp_path)
    gate.record(reason="first")
    reasons = [f"recorder {i}" for i in range(6)]
    commands = [
        w for r in reasons for w in (gate.words("record", "--reason", r), gate.words("check"))
    ]
    runs = [subprocess.Popen(words, stdout=subprocess.DEVNULL) for words in commands]
    assert [run.wait() for run in runs] == [0] * len(runs)
    assert sorted(gate.reasons()) == ["first", *reasons]
    gate.run("history", status=0, says="13 runs, with 0 changes\n")
