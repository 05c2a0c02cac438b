#!/usr/bin/env python3
"""Interrupts `gate record` in every way: interruptions.py OPDIFF. It needs strace.

Each time, the baseline must be the old one or the new one, whole. The disk is filled for real where
a tmpfs can be mounted, as root can in a mount namespace; strace fails each write in any case.
"""

import collections
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from gate_support import Gate

OLD, NEW = "cat $1", "tr a-z A-Z < $1"
WRITING = ("openat", "mkdir", "write", "writev", "fsync", "renameat2", "fchmodat")


class Trial:
    def __init__(self, folder):
        self.gate = Gate(folder, engine=OLD)
        self.gate.record(reason="old")
        self.old = self.gate.stored()
        self.gate.engine(NEW)
        self.ends = collections.Counter()

    def record(self, *before):
        """Runs it behind those words, judges what is left, and puts the old baseline back."""
        gate = self.gate
        words = [*before, *gate.words("record", "--reason", "new", "--history", self.history())]
        status = subprocess.run(words, capture_output=True).returncode
        if gate.stored() == self.old:
            assert status != 0, words
            self.ends["old"] += 1
            return
        assert gate.reasons() == ["old", "new"], words
        gate.check("--history", self.history())
        self.ends["new"] += 1
        shutil.rmtree(gate.baseline)
        for name, content in self.old.items():
            gate.write(f"baseline/{name}", content)

    def history(self):
        return str(Path(scratch) / "history")

    def report(self, what):
        print(f"{what}: {dict(self.ends)}", flush=True)
        assert set(self.ends) == {"old", "new"}
        self.ends.clear()

    def at_every_call(self, fault, names=None):
        log = Path(scratch) / "calls"
        self.record("strace", "-o", log)
        self.ends.clear()
        counts = collections.Counter(re.findall(r"^(\w+)\(", log.read_text(), re.MULTILINE))
        for name, count in counts.items():
            for place in range(1, count + 1) if names is None or name in names else ():
                shutil.rmtree(self.gate.folder / ".baseline.opdiff-draft", ignore_errors=True)
                self.record("strace", "-o", log, "-e", f"inject={name}:{fault}:when={place}")


def fill_the_disk(disk):
    trial = Trial(disk)
    for pages in range(24):
        status = os.statvfs(disk)
        (disk / "filler").write_bytes(bytes((status.f_bavail - pages) * status.f_frsize))
        trial.record()
        assert not list(disk.glob(".*"))
        (disk / "filler").unlink()
    trial.report("a tmpfs with 0 to 23 free pages")


def race(folder, rounds):
    gate = Gate(folder, engine='echo "$WHO"')
    winners = collections.Counter()
    for done in range(1, rounds + 1):
        recorders = [
            subprocess.Popen(
                gate.words("record", "--reason", who),
                env={**os.environ, "WHO": who},
                stdout=subprocess.DEVNULL,
            )
            for who in ("one", "two")
        ]
        assert [recorder.wait() for recorder in recorders] == [0, 0]
        assert len(gate.reasons()) == 2 * done
        gate.variables = {"WHO": gate.reasons()[-1]}
        gate.check()
        winners[gate.reasons()[-1]] += 1
    print(f"two recorders at once, the last to finish: {json.dumps(winners)}")


os.environ["OPDIFF_COMMAND"] = str(Path(sys.argv[1]).resolve())
with tempfile.TemporaryDirectory() as scratch:
    if len(sys.argv) > 2:
        disk = Path(sys.argv[2])
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], check=True)
        fill_the_disk(disk)
        sys.exit()
    trial = Trial(Path(scratch) / "gate")
    trial.at_every_call("signal=KILL")
    trial.report("SIGKILL at each system call of its main thread")
    trial.at_every_call("error=ENOSPC", WRITING)
    trial.report("ENOSPC from each call that opens, writes or renames")
    race(Path(scratch) / "race", 100)
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0:
        print("not checked: a disk that is really full, since nothing may be mounted here")
        sys.exit()
    (Path(scratch) / "disk").mkdir()
    again = [sys.executable, __file__, sys.argv[1], Path(scratch) / "disk"]
    subprocess.run(["unshare", "--mount", *again], check=True)
