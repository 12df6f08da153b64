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
    "the fence": ("commit/upkeep.py", "if transaction.head.fence < first_open:", "if False:"),
    "the store's clock": ("worker/opening.py", "self._clock.synchronise(self._store)", "self._store.time()"),
    "the revision is expected": ("commit/transaction.py", "in (REVISION, self.writer)", "in (self.writer,)"),
    "the writer's cell is expected": ("commit/transaction.py", "in (REVISION, self.writer)", "in (REVISION,)"),
    "a lost reply is looked up": ("commit/transaction.py", "if self.head.cells.get(self.writer) != token:", "if True:"),
    "a deletion is a revision": ("commit/transaction.py", "{EXPERIMENT, REINDEXING}.isdisjoint", "set().isdisjoint"),
    "a read checks the revision": (
        "commit/transaction.py",
        "if not self.head.is_revision_of(found[HEAD]):",
        "if False:",
    ),
    "the pause": ("commit/transaction.py", "if self.head.is_paused(self.clock.now_ms()):", "if False:"),
    "a written cell is expected": (
        "commit/draft.py",
        "        self.rely_on(cell)\n        self.change.put",
        "        self.change.put",
    ),
    "a request id's other spans are expected": ("serving/repeats.py", "draft.rely_on(cell)", "pass"),
    "a closing cohort is expected": ("commit/upkeep.py", "change.expect[cohort] = found[cohort]", "pass"),
    "the table's version is expected": ("store/journal.py", "change.expect[TABLE][TABLE_VERSION] =", "_ ="),
    "feedback obeys the fence": (
        "commit/group.py",
        " or self.experiment.cohort_of(record.time_ms) < self.fence",
        "",
    ),
    "a select obeys the fence": ("commit/group.py", "self.experiment.cohort_start_ms(self.fence)", "0"),
    "a leaf that was read is expected": ("commit/tree.py", "if rely:", "if False:"),
    "a record that a key led to is expected": ("commit/group.py", "self.draft.rely_on(address.cell)", "pass"),
    "a refusal reads the revision": ("commit/group.py", "if not self.draft.has_read:", "if False:"),
    "a write waits for the replicas": ("store/redis/pipeline.py", "awaited = replicas.awaited if", "awaited = 0 if"),
    "an answer with no commit is confirmed": ("commit/group.py", "await self.transaction.confirm()", "pass"),
    "a refusal is confirmed": ("commit/lane.py", "if refusal.is_final:", "if False:"),
    "an unchanged definition is confirmed": ("worker/runtime.py", "await self.transaction.confirm()", "pass"),
    "the server is expected": ("commit/transaction.py", "change.server = self.head.server", "pass"),
    "a commit fetches the totals": ("commit/transaction.py", "TOTALS if cache.wants_totals else None", "None"),
    "an old cache is checked by the commit": ("commit/transaction.py", "= cache.is_presumed", "= False"),
    "a pause is read again": ("commit/transaction.py", "not self.head.is_paused(self.clock.now_ms()) and ", ""),
    "the cache grows old": (
        "commit/cache.py",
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
