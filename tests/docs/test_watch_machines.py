"""The recipe of "Accept and watch machines", command by command, on 16 hosts with stub GPUs."""

import contextlib
import json
import re
import shlex
import socket
import subprocess
import sys
import time
import urllib.request
from xml.etree import ElementTree

from tests import support
from tests.checks.memory import gpus
from tests.stubs import Stubs
from tests.support import ROOT, write

PAGE = (ROOT / "docs/watch-machines.md").read_text()
ACCEPT, TIMER, JUDGE = re.findall(r"^```sh\n(.*?)^```", PAGE, re.M | re.S)
RULES = re.search(r"^```yaml\n(groups:.*?)^```", PAGE, re.M | re.S)[1]
NAMES = [f"gpu{at:02}" for at in range(16)]
# Stub GPUs are slow. So a host has two, and their burn-in is short and has one instruction.
SHORTER = {
    r"--expect-gpus 8": "--expect-gpus 2",
    r"--duration \w+": "--duration 0.4s --check fma-f32",
    r"timeout 55": "timeout 550",
}
PROGRAMS = {
    "hostname": 'echo "$NODE"',
    "squeue": 'echo "$JOBS"',
    "scontrol": 'echo "$@" >> "$SHARED/scontrol.log"',
}


class Cluster:
    def __init__(self, folder, built):
        self.shared, self._folder, self._built = folder / "shared", folder, built
        self.shared.mkdir()

    def run(self, script, name, *, count=2, speeds=(1, 1), prelude="", jobs="", **settings):
        """Run a script of the page on one host, whose second GPU has these settings."""
        stubs = gpus.nvidia(Stubs(self._folder / name, self._built), count)
        stubs.set(free_mib=2).set(1, **settings)
        prelude += f"{stubs.prelude()}System.host = lambda self: '{name}.cluster'\n"
        start = support.command(prelude=prelude + gpus.running_at(speeds))
        programs = PROGRAMS | {"dtprobe": f'exec {shlex.join(start)} "$@"'}
        folder = write(self._folder / "bin", {k: f"#!/bin/sh\n{v}\n" for k, v in programs.items()})
        for path in folder.iterdir():
            path.chmod(0o755)
        script = script.replace("/shared/dtprobe", str(self.shared))
        for pattern, shorter in SHORTER.items():
            script = re.sub(pattern, shorter, script)
        env = stubs.env | {"NODE": name, "JOBS": jobs, "SHARED": self.shared}
        return support.run(["sh", "-c", f'PATH="{folder}:$PATH"\n{script}'], env)

    def newly_drained(self):
        log = self.shared / "scontrol.log"
        lines = re.findall(r"NodeName=(\w+) State=DRAIN Reason=dtprobe (.*): (.*)", log.read_text())
        log.write_text("")
        assert all((self.shared / kept).exists() for *_, kept in lines)
        return {name: reason for name, reason, _ in lines}


def test_each_sick_host_is_caught_and_no_healthy_one(tmp_path, tmp_path_factory):
    cluster = Cluster(tmp_path, tmp_path_factory.getbasetemp() / "stubs")
    assert cluster.run(ACCEPT, "gpu00", speeds=(1, 0.5)).code == 1
    assert not any((cluster.shared / "accepted").iterdir())
    for name in NAMES:
        run = cluster.run(ACCEPT, name)
        assert run.code == 0, run.err

    cluster.run(TIMER, "gpu11", remap_pending=1)
    assert cluster.newly_drained() == {"gpu11": "found a fault"}
    ailments = {
        "gpu03": {"count": 1},
        "gpu05": {"ecc_off": 1},
        "gpu07": {"speeds": (1, 0.5)},
        "gpu09": {"prelude": "import os; os.kill(os.getpid(), 9)\n"},
        # This one still runs fast enough, so it gets an alert and is not drained.
        "gpu13": {"speeds": (1, 0.9), "throttle": "SwThermalSlowdown"},
        # Reaching the power cap is healthy.
        "gpu14": {"throttle": "SwPowerCap"},
    }
    for name in NAMES:
        cluster.run(TIMER, name, **ailments.get(name, {}))
    cluster.run(TIMER, "gpu15", speeds=(0.5, 0.5), jobs="4711")
    failed = ["gpu03", "gpu05", "gpu07"]
    unknown = {"gpu09": "could not find out (exit 137)"}
    assert cluster.newly_drained() == dict.fromkeys(failed, "found a fault") | unknown

    run = cluster.run(JUDGE, "head")
    assert run.code == 1
    said = gpus.text(run)
    assert "3 failed, 1 incomplete, 12 ok of 16 hosts" in said
    for cause in ("1 GPU can be used, not 2", "ecc: on -> off", "(too-slow)", "it is empty"):
        assert cause in said
    cases = ElementTree.parse(cluster.shared / "fleet.xml").find("*[@name='hosts']")
    outcomes = {case.get("name")[:5]: case[0].tag for case in cases if len(case)}
    assert outcomes == dict.fromkeys(failed, "failure") | {"gpu09": "error"}

    with prometheus(tmp_path / "prometheus", cluster.shared / "metrics") as wait_for_alerts:
        wait_for_alerts(
            *(("NodeFailed", "firing", f"{name}.cluster", None) for name in failed),
            ("NodeNotChecked", "firing", "gpu09.cluster", None),
            ("GpuSlowOrThrottled", "firing", "gpu07.cluster", "cuda:1"),
            ("GpuSlowOrThrottled", "firing", "gpu13.cluster", "cuda:1"),
        )
        for name in (*failed, "gpu09", "gpu13"):
            cluster.run(TIMER, name)
        assert cluster.newly_drained() == {}
        assert cluster.run(JUDGE, "head").code == 0
        wait_for_alerts()

        metrics = cluster.shared / "metrics/fleet.prom"
        stopped = re.sub(r'(timestamp_seconds{run="fleet"}) \d+', r"\1 1", metrics.read_text())
        metrics.write_text(stopped)
        wait_for_alerts(("FleetNotJudged", "pending", None, None))


@contextlib.contextmanager
def prometheus(folder, metrics):
    """Serve the metrics to Prometheus. Gives a function that waits for exactly these alerts."""
    exporter_at, server_at = spare_address(), spare_address()
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": ["rules.yml"],
        "scrape_configs": [{"job_name": "node", "static_configs": [{"targets": [exporter_at]}]}],
    }
    write(folder, {"prometheus.yml": json.dumps(config), "rules.yml": RULES})
    exporter = [support.tool("prometheus/usr/bin/prometheus-node-exporter")]
    exporter += ["--collector.disable-defaults", "--collector.textfile"]
    exporter += [f"--collector.textfile.directory={metrics}"]
    server = [support.tool("prometheus/usr/bin/prometheus")]
    server += [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def wait_for_alerts(*wanted):
        deadline, alerts = time.monotonic() + 90, None
        while alerts != set(wanted) and time.monotonic() < deadline:
            time.sleep(0.25)
            with contextlib.suppress(OSError):
                answer = json.load(direct.open(f"http://{server_at}/api/v1/alerts", timeout=30))
                alerts = {describe(each) for each in answer["data"]["alerts"]}
        assert alerts == set(wanted)

    with contextlib.ExitStack() as running:
        for words, address in ((exporter, exporter_at), (server, server_at)):
            words = [*words, f"--web.listen-address={address}"]
            running.callback(running.enter_context(subprocess.Popen(words, stderr=sys.stderr)).kill)
        yield wait_for_alerts


def describe(alert):
    labels = alert["labels"]
    return labels["alertname"], alert["state"], labels.get("host"), labels.get("device")


def spare_address():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return f"127.0.0.1:{spare.getsockname()[1]}"
