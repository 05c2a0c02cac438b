"""A gate in a folder of its own, for the tests of `opdiff gate`."""

import json
import os
import subprocess
import time
from pathlib import Path

SMALLEST = """baseline = "baseline"

[[suite]]
name = "chat"
cases = "cases/*.prompt"
command = ["./engine", "{input}"]
"""


class Gate:
    def __init__(self, folder, text=SMALLEST, engine='tr a-z A-Z < "$1"'):
        self.folder = Path(folder)
        self.file = self.folder / "gate.toml"
        self.baseline = self.folder / "baseline"
        self.variables = {}
        self.write("gate.toml", text)
        self.write("cases/a.prompt", "one\ntwo\nthree\n")
        self.write("cases/b.prompt", "four\n")
        self.engine(engine)

    def write(self, name, content):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def add(self, text):
        self.write("gate.toml", self.file.read_text() + text + "\n")

    def engine(self, script):
        self.write("engine", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def words(self, action, *arguments):
        return [os.environ["OPDIFF_COMMAND"], "gate", action, str(self.file), *map(str, arguments)]

    def run(self, action, *arguments, status, says=(), **options):
        """Runs it from elsewhere, and gives all that it printed."""
        done = subprocess.run(
            self.words(action, *arguments),
            cwd=self.folder.parent,
            env={**os.environ, **self.variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            **options,
        )
        assert done.returncode == status, done.stdout
        for text in [says] if isinstance(says, str) else says:
            assert text in done.stdout, done.stdout
        return done.stdout

    def record(self, *arguments, status=0, reason="a reason", **options):
        return self.run("record", "--reason", reason, *arguments, status=status, **options)

    def check(self, *arguments, status=0, **options):
        return self.run("check", *arguments, status=status, **options)

    def cases(self, *arguments, status=0, **options):
        """Checks, and gives the JSON report's cases by their whole names."""
        file = self.folder / "report.json"
        self.check(*arguments, "--json", file, status=status, **options)
        return cases_in(json.loads(file.read_text()))

    def answers(self, *arguments, **options):
        return {name: case["answer"] for name, case in self.cases(*arguments, **options).items()}

    def stored(self):
        files = (file for file in self.baseline.rglob("*") if file.is_file())
        return {str(file.relative_to(self.baseline)): file.read_bytes() for file in files}

    def reasons(self):
        lines = (self.baseline / "log.jsonl").read_text().splitlines()
        return [json.loads(line)["reason"] for line in lines]


def cases_in(report):
    return {f"{s['name']}/{c['name']}": c for s in report["suites"] for c in s["cases"]}


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid):
    return Path(f"/proc/{pid}").exists()
