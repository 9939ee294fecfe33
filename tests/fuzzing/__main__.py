"""A coverage-guided campaign on one file reader. It needs atheris, and Linux.

    python -m tests.fuzzing TARGET FOLDER [--minutes M]

FOLDER keeps the corpus, so a later campaign goes on from it. faults/ in it gets one file of each
kind of fault, with its traceback. After a crash, the file to blame is FOLDER/current.*.
"""

import argparse
import hashlib
import os
import random
import re
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import atheris

MEMORY_A_FILE = 2**28  # the readers and devices are given a sixteenth of this as their budget
CPU_SECONDS_A_FILE = 8
LONGEST_SAMPLE = 2**16


class Hang(BaseException):
    """Not an Exception, so that nothing on the way catches it."""


class Campaign:
    def __init__(self, target, folder, minutes):
        self.target, self.folder, self.minutes = target, folder, minutes
        self.stages = Counter()
        self.start, self.cpu_start = time.monotonic(), time.process_time()

    def try_sample(self, sample):
        path = self.target.save(sample, self.folder / "current")
        _allow_memory(MEMORY_A_FILE)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_A_FILE)
        try:
            self.stages[self.target.check_file(path)] += 1
        except (Exception, Hang) as fault:
            self.stages["faults"] += 1
            self._keep(fault, path)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        if time.monotonic() - self.start > 60 * self.minutes:
            self._finish()

    def mutate(self, sample, max_size, seed):
        def blindly(content, _):
            return atheris.Mutate(content, max_size - 1)

        return self.target.mutate(sample, random.Random(seed), blindly)[:max_size]

    def _keep(self, fault, path):
        text = "".join(traceback.format_exception(fault))
        first_cause = text.split("\n\n")[0]
        places = re.findall(r'File ".*/nncli/(.*)", line \d+, in (.*)', first_cause)
        kind = repr((type(fault), places[-1:] or re.sub(r"\d+", "", str(fault))))
        stem = self.folder / "faults" / hashlib.sha256(kind.encode()).hexdigest()[:8]
        if not stem.with_suffix(".log").exists():
            stem.with_suffix(path.suffix).write_bytes(path.read_bytes())
            stem.with_suffix(".log").write_text(text, errors="backslashreplace")

    def _finish(self):
        minutes = (time.monotonic() - self.start) / 60
        cpu_minutes = (time.process_time() - self.cpu_start) / 60
        print(f"{self.stages.total():,} files in {minutes:.1f} minutes ({cpu_minutes:.1f} of CPU)")
        print(dict(self.stages), flush=True)
        os._exit(1 if self.stages["faults"] else 0)  # libFuzzer takes an ordinary exit for a crash


def _allow_memory(more):
    in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + more, hard_limit))


def _hang(*_):
    raise Hang


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["nnm", "json", "tflite", "onnx", "tensors"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=5)
    arguments = parser.parse_args()
    folder, corpus = arguments.folder, arguments.folder / "corpus"
    (folder / "faults").mkdir(parents=True, exist_ok=True)

    # Never left, since nncli imports its formats and devices on first use.
    atheris.instrument_imports(include=["nncli"], exclude=["nncli.checking"]).__enter__()
    from tests.fuzzing.targets import TARGETS

    target = TARGETS[arguments.target]
    if not corpus.exists():
        corpus.mkdir()
        for number, sample in enumerate(target.seeds()):
            (corpus / f"seed{number}").write_bytes(sample)
    if arguments.target != "tensors":
        import nncli.devices.jit.compilation  # noqa: F401  (instrumenting it would look like a hang)

    signal.signal(signal.SIGPROF, _hang)
    campaign = Campaign(target, folder, arguments.minutes)
    flags = [f"-max_len={LONGEST_SAMPLE}", "-timeout=60", f"-artifact_prefix={folder}/"]
    flags.append("-mutate_depth=2")  # more changes at once leave few models valid
    line = [sys.argv[0], str(corpus), *flags]
    atheris.Setup(line, campaign.try_sample, custom_mutator=campaign.mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
