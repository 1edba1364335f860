import json
import os

import pytest

from dtprobe.core.problems import error
from tests import support
from tests.documents.saving import cli, save
from tests.policy.hosts import host
from tests.support import dtprobe, write

FLEET = [host("a", "sm_90", "sm_90"), host("login"), host("old", "sm_75"), host("b", "sm_90")]
ONE = json.dumps(FLEET[0])


def fleet(hosts, *arguments):
    return dtprobe(*arguments, "--from", "-", stdin="\n".join(map(json.dumps, hosts)))


def test_the_limiting_hosts_and_the_gain_without_them():
    run = fleet(FLEET, "policy", "--json")
    assert run.json["common"]["activations"] == "f16"
    assert run.json["common"]["limited_by"] == ["old/cuda:0"]
    gain = {
        "hosts": ["old"],
        "activations": "bf16",
        "weights": "bf16",
        "fp8": "e4m3fn",
        "shards_left": 3,
    }
    assert run.json["without_limiting_hosts"] == gain
    assert ("warning", "hosts-without-gpu") in run.problems
    assert "Without old, the other 3 shards could use bf16" in fleet(FLEET, "policy").out


def test_a_host_without_a_name_is_told_by_all_its_limiting_shards():
    run = fleet([host(None, "sm_75", "sm_75"), FLEET[0]], "policy", "--json")
    assert run.json["without_limiting_hosts"]["hosts"] == ["cuda:0", "cuda:1"]


def test_a_fleet_without_gpus_decides_for_its_cpus():
    assert fleet([host("x"), host("y")], "policy", "--value").out == "f32\n"


def test_hidden_gpus_are_not_shards():
    masked = host("a", "sm_90", "sm_75")
    masked["devices"][2] |= {
        "id": "nvidia:1",
        "visible": False,
        "hidden_by": "CUDA_VISIBLE_DEVICES",
    }
    assert fleet([masked], "policy", "--value").out == "bf16\n"


def test_a_host_with_an_error_makes_the_answer_incomplete():
    broken = host("sick", problems=[error("driver-mismatch", "a mismatch", None, "cuda")])
    run = fleet([FLEET[0], broken], "policy", "--json")
    assert run.code == 3
    assert run.json["common"] is None
    assert "sick: a mismatch" in run.err
    assert fleet([FLEET[2], broken], "policy", "--require", "bf16").code == 1


def test_two_snapshots_of_one_name_both_count():
    run = fleet([host("pod", "sm_90"), host("pod", "sm_75")], "policy", "--json")
    assert len(run.json["devices"]) == 2
    assert run.json["common"]["activations"] == "f16"


def test_a_large_fleet_prints_as_groups():
    hosts = [host(f"node{at}", *["sm_90"] * 8, serial=at) for at in range(300)] + FLEET[2:3]
    for name in ("list", "policy"):
        lines = fleet(hosts, name).out.splitlines()
        assert len(lines) < 30
        assert max(map(len, lines)) <= 80
        assert any("2,400" in line for line in lines)


def test_files_folders_arrays_and_its_own_output_give_one_answer(tmp_path):
    write(tmp_path, {f"hosts/{at}.json": json.dumps(each) for at, each in enumerate(FLEET)})
    write(tmp_path, {"array": json.dumps(FLEET), "fleet": fleet(FLEET, "list", "--json").out})
    wanted = fleet(FLEET, "policy", "--json").timeless
    for name in ("hosts", "array", "fleet"):
        assert cli("policy", "--json", "--from", tmp_path / name).timeless == wanted


def test_a_file_that_a_folder_does_not_read_is_named(tmp_path):
    run = dtprobe("list", "--json", "--from", write(tmp_path, {"a.json": ONE, "b.txt": ONE}))
    assert run.code == 0
    assert "b.txt" in run.err
    assert run.problems == [("warning", "files-skipped")]


def test_a_snapshot_reads_back_whole():
    saved = dtprobe("list", "--json")
    assert dtprobe("list", "--json", "--from", "-", stdin=saved.out).json == saved.json
    assert "cpu" in dtprobe("show", "--json", "--from", "-", stdin=saved.out).devices


def test_levels_are_derived_again():
    stale = ONE.replace('"level": "matrix"', '"level": "none"')
    run = dtprobe("list", "--json", "--from", "-", stdin=stale)
    assert run.devices["cuda:0"]["formats"]["bf16"]["level"] == "matrix"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_as_people_save_it(encoding):
    saved = (json.dumps(FLEET[0], indent=4, sort_keys=True) + "\n").replace("\n", "\r\n")
    run = dtprobe("list", "--json", "--from", "-", stdin=saved.encode(encoding))
    assert run.json == json.loads(ONE)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (ONE[:-40], "cut off"),
        (ONE + ONE[:500], "cut off"),
        ("[]", "no snapshot"),
        ("Welcome to node 3\n" + ONE, "not JSON"),
        ('{"kind": "policy", "schema_version": 1}', "'policy'"),
        (ONE.replace('"schema_version": 1', '"schema_version": 2'), "newer"),
        (ONE.replace('"arch": "sm_90"', '"arch": 90'), "devices[1].arch should be a string"),
        (ONE + ONE.replace('"ecc": true', '"ecc": 1'), "ecc should be true or false"),
        ("[" * 100_000, "nested"),
        ("][" * 100, "not JSON"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file_is_refused_even_beside_good_ones(tmp_path, text, cause):
    folder = write(tmp_path, {"good.json": ONE, "node7.json": text})
    assert cli("policy", "--json", "--from", folder).refused("node7.json", cause)


def test_a_file_past_the_limit_is_refused(tmp_path):
    os.truncate(write(tmp_path, {"huge": ""}) / "huge", 400 << 20)
    assert dtprobe("list", "--from", tmp_path / "huge").refused("huge", "384 MiB")


@pytest.mark.parametrize("name", ["list", "show", "policy"])
def test_names_stay_text(name):
    odd = host("[red]$(x)\x1b[2J", "sm_75")
    odd["devices"][1]["name"] = "[/b]:smile:\n"
    run = fleet([odd, FLEET[0]], name)
    assert "\x1b" not in run.out + run.err
    assert r"[red]$(x)\x1b[2J" in run.out
    assert r"[/b]:smile:\n" in run.out


def test_under_a_real_mpirun(tmp_path):
    save = 'dtprobe list -d cpu --json > "$OMPI_COMM_WORLD_RANK.json"'
    local = ["--allow-run-as-root", "--oversubscribe", "--mca", "plm", "isolated"]
    done = support.run([support.program("mpirun"), *local, "-n", 3, "sh", "-c", save], cwd=tmp_path)
    assert done.code == 0, done.err
    run = dtprobe("policy", "--json", "--from", tmp_path)
    assert run.code == 0
    assert [device["id"] for device in run.json["devices"]] == ["cpu"] * 3


def test_show_takes_a_device_that_has_only_the_keys_that_it_must(tmp_path):
    cpu = {"id": "cpu", "kind": "cpu", "integrated": False}
    saved = {"kind": "snapshot", "schema_version": 1, "problems": [], "devices": [cpu]}
    path = save(tmp_path / "bare.json", saved)
    assert cli("show", "--from", path).code == 0
    [shown] = cli("show", "--from", path, "--json").json["devices"]
    assert (shown["memory_bytes"], shown["visible"]) == (None, True)
