import os
import re

import pytest


@pytest.mark.exhaustive
def test_the_demo_outlives_a_killed_worker_with_no_aws_settings(run, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    result = run("demo")
    assert (result.code, result.err) == (0, "")
    processes = [int(pid) for pid in re.findall(r"Process (\d+)", result.out)]
    assert processes[0] == os.getpid() and len(set(processes)) == 3
    _, paused, killed, finished = re.split(r"Process \d+", result.out)
    assert "Refund $49 on order 1042?" in paused and "Refunded" not in paused
    assert "the 500 kB scan" in killed and "Refunded $49." in killed and "Sorry" not in killed
    assert "lapses in 2 s" in killed
    assert re.search(r"stalled +order-1042", finished) and "Refunded $49. Sorry" in finished
    assert re.search(r"that was left: model *\n", finished)
    assert re.search(r"META +[1-9]\d* rows", finished) and re.search(r"S3 +[1-9] object", finished)
    assert max(map(len, result.out.splitlines())) <= 80
