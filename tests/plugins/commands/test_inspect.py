import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ecgfed_core.testing.samples import sample_recording


@pytest.fixture
def beats():
    """Of export.txt, which states nothing about itself."""
    recording = sample_recording()
    np.savetxt("export.txt", 200 * recording.signal.T, "%d")
    return len(recording.annotations.samples)


def test_it_names_the_flag_that_a_file_needs(cli, beats):
    code, text = cli("inspect", "export.txt", "--out", "check")
    assert code == 0
    assert "Left out (needs --rate): record export." in text and "1 would be left out" in text


def test_flags_reach_the_reader_and_the_detector_without_pytorch(beats):
    code = "import sys, ecgfed_core.cli as cli\ntry: cli.main()\nfinally: assert 'torch' not in sys.modules"
    flags = "--out check --rate 360 --units 200 --leads II,V1 --set segmenter.threshold=0.45"
    command = [sys.executable, "-c", code, "inspect", "export.txt", *flags.split()]
    text = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    assert f"1 record, {beats} beats; 0 would be left out" in text and "only their owner" in text
    assert "threshold 0.45" in Path(text.splitlines()[-1]).read_text(encoding="utf-8")
