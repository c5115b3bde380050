"""A job across two hosts, which are network namespaces joined by one cable."""

import os
import shutil
import signal
import subprocess

import pytest
from commands import command_line, metrics, succeed
from layouts import SGD, assert_all_end, laid_out, make_model, newest_step

IP = shutil.which("ip", path=os.environ["PATH"] + ":/usr/sbin") or "ip"
NAMES = [f"proa-test-{os.getpid()}-{side}" for side in "ab"]
ADDRESSES = ["10.77.0.1", "10.77.0.2"]


def ip(*words):
    return subprocess.run([IP, *words], check=True, capture_output=True, text=True).stdout


def processes():
    return [int(pid) for name in NAMES for pid in ip("netns", "pids", name).split()]


@pytest.fixture
def mpirun(tmp_path):
    if subprocess.run([IP, "netns", "add", NAMES[0]], capture_output=True).returncode != 0:
        pytest.skip("this user may not make network namespaces")
    ip("netns", "add", NAMES[1])
    ip(*f"-n {NAMES[0]} link add cable type veth peer name cable netns {NAMES[1]}".split())
    for name, address in zip(NAMES, ADDRESSES, strict=True):
        ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
        for link in ("lo", "cable"):
            ip("-n", name, "link", "set", link, "up")
    # In place of ssh. Open MPI tells hosts apart by their names.
    agent = tmp_path / "agent"
    shell = 'unshare --uts sh -c "hostname second; $*"'
    agent.write_text(f"#!/bin/sh\nshift\nexec {IP} netns exec {NAMES[1]} {shell}\n")
    agent.chmod(0o755)
    settings = dict(plm_rsh_agent=agent, pml="ob1", btl="self,tcp", rtc="^hwloc")
    settings |= dict(btl_tcp_if_include="cable", oob_tcp_if_include="cable")
    line = [IP, "netns", "exec", NAMES[0], "mpirun", "--allow-run-as-root", "--bind-to", "none"]
    line += [word for key, value in settings.items() for word in ("--mca", key, str(value))]
    yield [*line, "--host", ",".join(ADDRESSES), "-n", "2"]
    for pid in processes():
        os.kill(pid, signal.SIGKILL)
    for name in NAMES:
        ip("netns", "delete", name)


def test_a_job_resumes_after_a_host_is_cut_off(mpirun, tmp_path):
    keys = SGD | make_model(tmp_path, "qwen3_moe") | laid_out("expert")
    keys |= dict(lr_scheduler_type="constant", save_strategy="steps", save_steps=2)
    output = tmp_path / "out"
    endless = keys | dict(max_steps=10**6, ddp_timeout=8)
    line = mpirun + command_line("train", "--json", **endless, output_dir=output)
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        try:
            for _ in range(6):
                assert job.stdout.readline(), job.stderr.read()
            assert ip("netns", "pids", NAMES[1]).split()
            ip("-n", NAMES[1], "link", "set", "cable", "down")
            log = job.communicate(timeout=60)[1]
        finally:
            job.kill()
    assert job.returncode != 0 and "for longer than ddp_timeout" in log
    assert_all_end(processes)

    ip("-n", NAMES[1], "link", "set", "cable", "up")
    keys["max_steps"] = newest_step(output) + 3
    line = mpirun + command_line("train", **keys, output_dir=output)
    resumed = subprocess.run(line, capture_output=True, text=True, timeout=120)
    assert resumed.returncode == 0 and "resuming from" in resumed.stderr, resumed.stderr
    succeed("train", **keys | dict(save_strategy="no"), output_dir=tmp_path / "whole")
    assert metrics(output) == metrics(tmp_path / "whole")
