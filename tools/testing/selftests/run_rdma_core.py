# SPDX-License-Identifier: GPL-2.0
"""Runs rdma-core's tests and prints TAP. No test may fail, and no required test may skip.

usage: run_rdma_core.py REQUIRED-LIST [RDMA-CORE-OPTION...]

RDMA_CORE_ONLY, a regular expression, narrows the run to the tests that it matches.
RDMA_CORE_EXCEPT names a file of such expressions, for tests that the provider cannot pass.
"""

import contextlib
import enum
import importlib
import os
import re
import signal
import sys
import tempfile
import types
import unittest
from collections.abc import Iterator
from pathlib import Path

VENDOR_FILES = re.compile("mlx5|cuda|efa")
TIMEOUT_SECONDS = 240 if os.environ.get("KERNEL") == "debug" else 60


class Outcome(enum.IntEnum):
    """The exit status of a test's process. None is 0, so a stray exit() cannot pass."""

    PASSED = 10
    FAILED = 11
    SKIPPED = 12


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for item in suite:
        if isinstance(item, unittest.TestSuite):
            yield from flatten(item)
        else:
            yield item


def load_tests(directory: Path) -> dict[str, unittest.TestCase]:
    # The package's own __init__ would import every vendor's tests, which is slow.
    package = types.ModuleType("tests")
    package.__path__ = [str(directory)]
    sys.modules["tests"] = package
    sys.path.insert(0, str(directory))
    importlib.import_module("args_parser").parser.parse_args()

    tests = {}
    for file in sorted(directory.glob("test_*.py")):
        if not VENDOR_FILES.search(file.stem):
            module = importlib.import_module(f"tests.{file.stem}")
            for test in flatten(unittest.defaultTestLoader.loadTestsFromModule(module)):
                tests[test.id().removeprefix("tests.")] = test
    return tests


def run_here(test: unittest.TestCase) -> Outcome:
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    for _, text in result.errors + result.failures + result.skipped:
        print(text, flush=True)
    if not result.wasSuccessful():
        return Outcome.FAILED
    return Outcome.SKIPPED if result.skipped else Outcome.PASSED


def run_isolated(test: unittest.TestCase) -> tuple[Outcome, str]:
    """Gives the test a process of its own, so that a crash or a hang costs one result."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = os.fork()
        if child == 0:
            outcome = Outcome.FAILED
            try:
                os.setpgid(0, 0)
                os.dup2(output.fileno(), sys.stdout.fileno())
                os.dup2(output.fileno(), sys.stderr.fileno())
                signal.alarm(TIMEOUT_SECONDS)
                outcome = run_here(test)
            finally:
                # pyverbs can crash in the interpreter's own clean-up, on any driver.
                os._exit(outcome)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        output.seek(0)
        text = output.read()
    if status in list(Outcome):
        return Outcome(status), text
    if status == -signal.SIGALRM:
        return Outcome.FAILED, f"{text}timed out after {TIMEOUT_SECONDS} s"
    return Outcome.FAILED, f"{text}ended with status {status}"


def read_list(path: str) -> set[str]:
    lines = Path(path).read_text().splitlines()
    return {line for line in lines if line and not line.startswith("#")}


def main() -> int:
    required = read_list(sys.argv.pop(1))
    exceptions = read_list(os.environ.get("RDMA_CORE_EXCEPT", os.devnull))
    tests = load_tests(Path(os.environ["RDMA_CORE_TESTS"]))
    wanted = re.compile(os.environ.get("RDMA_CORE_ONLY", ""))

    count = failures = skips = 0
    for name in filter(wanted.search, sorted(required | tests.keys())):
        if any(re.search(exception, name) for exception in exceptions):
            skips += 1
            continue
        outcome, text = Outcome.FAILED, "rdma-core has no such test"
        if name in tests:
            outcome, text = run_isolated(tests[name])
        if outcome is Outcome.SKIPPED and name not in required:
            skips += 1
            continue
        count += 1
        if outcome is Outcome.PASSED:
            print(f"ok {count} {name}", flush=True)
            continue
        failures += 1
        print(f"not ok {count} {name}")
        for line in [outcome.name.lower(), *text.splitlines()[-20:]]:
            print(f"# {line}", flush=True)

    print(f"# {skips} tests that are not required do not apply to this device")
    print(f"1..{count}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
