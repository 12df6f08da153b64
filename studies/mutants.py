"""Remove each safeguard of the commit protocol in turn, and see that a test fails: `python -m studies.mutants`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from .markdown import print_table
from .parallel import in_parallel

ROOT = Path(__file__).parents[1]
TESTS = [f"tests/service/test_{name}.py" for name in ("safeguards", "exactness", "tree", "orders", "replicas")]

# safeguard: (file, its code, what takes its place)
MUTANTS = {
    "the fence": ("engine/upkeep.py", "if transaction.head.fence < first_open:", "if False:"),
    "the store's clock": ("operations/opening.py", "self._clock.synchronise(self._store)", "self._store.time()"),
    "the revision is expected": ("engine/transaction.py", "in (REVISION, self.writer)", "in (self.writer,)"),
    "the writer's cell is expected": ("engine/transaction.py", "in (REVISION, self.writer)", "in (REVISION,)"),
    "a lost reply is looked up": ("engine/transaction.py", "if self.head.cells.get(self.writer) != token:", "if True:"),
    "a deletion is a revision": ("engine/transaction.py", "{EXPERIMENT, REINDEXING}.isdisjoint", "set().isdisjoint"),
    "a read checks the revision": (
        "engine/transaction.py",
        "if not self.head.is_revision_of(found[HEAD]):",
        "if False:",
    ),
    "the pause": ("engine/transaction.py", "if self.head.is_paused(self.clock.now_ms()):", "if False:"),
    "a written cell is expected": (
        "engine/draft.py",
        "        self.rely_on(cell)\n        self.change.put",
        "        self.change.put",
    ),
    "a request id's other spans are expected": ("operations/repeats.py", "draft.rely_on(cell)", "pass"),
    "a closing cohort is expected": ("engine/upkeep.py", "change.expect[cohort] = found[cohort]", "pass"),
    "the table's version is expected": ("storage/journal.py", "change.expect[PERIODS][_VERSION] =", "_ ="),
    "feedback obeys the fence": (
        "operations/group.py",
        " or self.experiment.cohort_of(record.time_ms) < self.fence",
        "",
    ),
    "a select obeys the fence": ("operations/group.py", "self.experiment.cohort_start_ms(self.fence)", "0"),
    "a leaf that was read is expected": ("engine/tree.py", "if rely:", "if False:"),
    "a record that a key led to is expected": ("operations/group.py", "self.draft.rely_on(address.cell)", "pass"),
    "a refusal reads the revision": ("operations/group.py", "if not self.draft.has_read:", "if False:"),
    "a write waits for the replicas": ("storage/redis/pipeline.py", "awaited = replicas.awaited if", "awaited = 0 if"),
    "an answer with no commit is confirmed": ("operations/group.py", "await self.transaction.confirm()", "pass"),
    "a refusal is confirmed": ("engine/lane.py", "if refusal.is_final:", "if False:"),
    "an unchanged definition is confirmed": ("operations/station.py", "await self.transaction.confirm()", "pass"),
    "the server is expected": ("engine/transaction.py", "change.server = self.head.server", "pass"),
    "a commit fetches the totals": ("engine/transaction.py", "TOTALS if cache.wants_totals else None", "None"),
    "the cache grows old": (
        "engine/cache.py",
        "return time.monotonic() - self._exact_at <= MAX_LAG + self._refresh_interval",
        "return True",
    ),
}


def first_failure(safeguard: str) -> str:
    file, code, replacement = MUTANTS[safeguard]
    with TemporaryDirectory() as folder:
        path = Path(shutil.copytree(ROOT / "service/afterpull", Path(folder, "afterpull")), file)
        assert code in path.read_text(), f"{file} no longer has the code of {safeguard!r}"
        path.write_text(path.read_text().replace(code, replacement))
        command = [sys.executable, "-m", "pytest", "-xq", "-n0", "--tb=no", "-m", "", "-k", "sqlite or address", *TESTS]
        env = os.environ | {"PYTHONPATH": folder}
        output = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True).stdout
    failed = [line.partition("::")[2].partition("[")[0] for line in output.splitlines() if line.startswith("FAILED")]
    return failed[0] if failed else "NONE"


if __name__ == "__main__":
    failures = in_parallel(first_failure, MUTANTS)
    print_table(["without", "the first test that fails"], zip(MUTANTS, failures, strict=True))
    sys.exit("NONE" in failures)
