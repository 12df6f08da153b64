"""The tutorial as a newcomer follows it: typed slowly, line by line, into an interactive interpreter."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
PROMPTS = (b">>> ", b"... ")
SECONDS_PER_LINE = 60


def until_prompt(interpreter):
    printed = b""
    while not printed.endswith(PROMPTS):
        printed += (more := os.read(interpreter.stdout.fileno(), 65_536))
        assert more, printed
    return printed[: -len(PROMPTS[0])].decode()


@pytest.mark.slow
def test_each_step_prints_what_the_page_shows_and_no_more(site, clock, tmp_path):
    page = TUTORIAL.read_text("utf-8").replace("http://127.0.0.1:8000", site.url)
    steps = re.findall(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", page, re.DOTALL)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "bufsize": 0}
    environment = os.environ | {"PYTHONSTARTUP": "", "PYTHON_HISTORY": str(tmp_path / "history"), "HOME": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-iqu"], env=environment, **pipes) as interpreter:
        until_prompt(interpreter)
        for code, shown in steps:
            printed = ""
            for line in code.splitlines(keepends=True):
                clock.advance(SECONDS_PER_LINE)
                interpreter.stdin.write(line.encode())
                printed += until_prompt(interpreter)
            assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed[:1000]
            assert len(printed) < 500
    assert len(steps) == 4
