"""The tutorial is followed as a reader would: its files are saved and its commands are typed."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.hosts import REPOSITORY

TUTORIAL = (REPOSITORY / "docs/tutorial.md").read_text(encoding="utf-8")


def test_the_tutorial_prints_what_it_says(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def shell(command):
        return subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )

    assert shell("headrace init .").returncode == 0
    run_id = ""
    for language, block in re.findall(r"```(python|console)\n(.*?)```", TUTORIAL, re.DOTALL):
        if language == "python":
            (tmp_path / block.splitlines()[0].removeprefix("# ")).write_text(block)
            continue
        for command, *expected in map(str.splitlines, re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]):
            done = shell(command.replace("RUN_ID", run_id))
            printed = done.stdout + done.stderr
            assert done.returncode == any("Failed" in line for line in expected), printed
            for line in expected:
                assert re.search(pattern(line), printed), f"{command} printed:\n{printed}"
            if started := re.search(r"^Run (\w{8})-", printed, re.MULTILINE):
                run_id = started[1]
    # The last pipeline is left to a trigger, and to a server that the reader stops by hand.
    assert "on_arrival Succeeded" in shell("headrace run on_arrival").stdout


def pattern(line):
    """In the page, `...` stands for any text, and columns are narrower."""
    return ".*".join(r"\s+".join(map(re.escape, part.split())) for part in line.split("..."))
