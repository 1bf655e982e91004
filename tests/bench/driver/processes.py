"""Programs that give one timing whenever it is their turn, and are stopped in between."""

import csv
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

Command = Sequence[object]


class ProgramFailed(Exception):
    def __init__(self, command: Command, errors: str) -> None:
        last_lines = " ".join(errors.strip().splitlines()[-3:])
        super().__init__(f"{Path(str(command[0])).name} failed: {last_lines}")


def output_of(command: Command) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        raise ProgramFailed(command, done.stdout + done.stderr)
    return done.stdout


class Timer:
    """Something that can be timed again and again."""

    needs_warm_up = True
    version = ""

    def seconds(self) -> float:
        """Does the work once more, and gives the time for one unit of it."""
        raise NotImplementedError

    def close(self) -> None:
        pass


class FreshProcess(Timer):
    """Starts anew for each timing."""

    def __init__(self, command: Command, parse: Callable[[str], float]) -> None:
        self.command, self.parse = command, parse

    def seconds(self) -> float:
        return self.parse(output_of(self.command))


class KeptProcess(Timer):
    """Keeps its model loaded. It is stopped between turns, since idle threads often spin."""

    def __init__(self, command: Command, environment: dict[str, str] | None = None) -> None:
        self.command = command
        self.errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            text=True,
            env=environment,
        )
        self.process.send_signal(signal.SIGSTOP)

    def next_line(self, request: str = "") -> str:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        try:
            os.write(self.process.stdin.fileno(), request.encode())
            line: str = self.process.stdout.readline()
        except BrokenPipeError:
            line = ""
        self.process.send_signal(signal.SIGSTOP)
        if not line:
            self.errors.seek(0)
            raise ProgramFailed(self.command, self.errors.read())
        return line

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.errors.close()


class TurnTaker(KeptProcess):
    """A program that takes `--turns`, as timing.h describes."""

    def __init__(self, command: Command, work: str) -> None:
        super().__init__([*command, "--turns"])
        self.work = work

    def seconds(self) -> float:
        return float(self.next_line(self.work + "\n"))

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024


class LlamaBench(KeptProcess):
    """llama-bench with a long list of equal tests. It is stopped while it sets the next one up."""

    # Each test makes a new context. Without this, it would fault in fresh buffers while timed.
    KEEP_FREED_MEMORY = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"

    def __init__(self, command: Command) -> None:
        environment = {**os.environ, "GLIBC_TUNABLES": self.KEEP_FREED_MEMORY}
        super().__init__([*command, "-r", 1, "-o", "csv"], environment)
        self.columns: list[str] = []

    def next_test(self) -> dict[str, str]:
        while not (line := self.next_line()).startswith('"'):
            if line.startswith("build_commit"):
                self.columns = line.strip().split(",")
        return dict(zip(self.columns, next(csv.reader([line])), strict=False))

    def seconds(self) -> float:
        while True:
            resumed = time.monotonic()
            test = self.next_test()
            if test["build_commit"] != "unknown":
                self.version = f"commit {test['build_commit']}"
            # A test that had begun before the last stop counts that pause, and is dropped.
            if int(test["avg_ns"]) * 1e-9 <= time.monotonic() - resumed:
                return 1 / float(test["avg_ts"])
