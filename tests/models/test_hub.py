"""The real huggingface_hub client, against a Hub of our own on the loopback address."""

import socket
import sys

import pytest

from dtprobe.core.problems import InputError
from dtprobe.models import read
from tests.models.files import GEMMA, SDXL, gguf, safetensors, save, split_model
from tests.models.hub_server import COMMIT, serving
from tests.support import dtprobe, package

NO_WAITING = "import dtprobe.models.hub as hub; hub.FIRST_WAIT_SECONDS = 0"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    package("huggingface_hub")
    from huggingface_hub import constants

    with serving(tmp_path) as server:
        template = server.address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
        monkeypatch.setattr("dtprobe.models.hub.FIRST_WAIT_SECONDS", 0)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        yield server


def test_a_large_model_is_read_as_on_disk_from_a_few_kilobytes(hub):
    split_model(hub.root / "big", [{f"w{at}": ("BF16", 5 << 30)} for at in range(14)], GEMMA)
    model = read("hf://org/big")
    assert model == read(str(hub.root / "big"))
    assert model.weights.stored_bytes == 140 << 30
    assert hub.bytes_sent < 10_000


def test_a_pickle_is_sized_without_being_downloaded(hub):
    save(hub.root / "old/config.json", GEMMA)
    save(hub.root / "old/pytorch_model.bin", b"", 64 << 20)
    assert read("hf://org/old").stored_bytes == 64 << 20
    assert hub.bytes_sent < 10_000


def test_each_weight_file_takes_one_request_at_one_commit(hub):
    name = "model.layers.{}.mlp.experts.{}.down_proj.weight_scale_inv"
    files = [{name.format(at, n): ("F32", 5600, 1600) for n in range(60)} for at in range(163)]
    split_model(hub.root / "many", files)
    read("hf://org/many")
    _listing, *for_files = hub.requests
    assert len(for_files) == 163 + 2  # the configuration and the index
    assert {path.split("/")[4] for path in for_files} == {COMMIT}


def test_a_header_that_is_longer_than_expected_takes_a_second_request(hub):
    folder = split_model(hub.root / "long", [{"w" * 5000: ("F16", 8)}])
    assert read("hf://org/long") == read(str(folder))
    assert sum(path.endswith("00001.safetensors") for path in hub.requests) == 2


@pytest.mark.parametrize("mishap", ["429", "dropped", "cut off"])
@pytest.mark.parametrize("file", ["listing", "config.json", "model-00002-of-00003.safetensors"])
def test_a_request_that_fails_is_tried_again_quietly(hub, capfd, file, mishap):
    folder = split_model(hub.root / "flaky", [{f"w{at}": ("BF16", 8)} for at in range(3)])
    hub.mishaps[file] = [mishap] * 2
    assert read("hf://org/flaky") == read(str(folder))
    assert hub.mishaps[file] == []
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("mishap", "says"), [("429", "429"), ("cut off", "was dropped")])
def test_a_request_that_keeps_failing_is_given_up(hub, mishap, says):
    save(hub.root / "down/config.json", GEMMA)
    hub.mishaps["config.json"] = [mishap] * 99
    with pytest.raises(InputError, match=says):
        read("hf://org/down")
    assert len(hub.requests) == 1 + 5


def test_a_file_or_a_part_can_be_named(hub):
    words = {"tokens": ["word"] * 10_000}
    for kind in ("q4_0", "q8_0"):
        gguf(hub.root / f"packed/{kind}/m.gguf", {"w": (kind, 1 << 30)}, keys=words)
    save(hub.root / "xl/model_index.json", SDXL)
    save(hub.root / "xl/vae/config.json", {"_class_name": "AutoencoderKL", "force_upcast": False})
    assert read("hf://org/packed@main/q8_0/m.gguf").quantized == ("q8_0",)
    assert read("hf://org/packed/q4_0").quantized == ("q4_0",)
    assert read("hf://org/xl").parts["vae"].family is None
    assert [*read("hf://org/xl/vae").parts] == ["vae"]


def test_side_files_are_passed_over_on_the_hub_too(hub):
    gguf(hub.root / "gemma/mmproj-F16.gguf", {"w": ("f16", 32)}, "clip")
    safetensors(hub.root / "gemma/style.safetensors", {"q.lora_A.weight": ("F16", 8)})
    gguf(hub.root / "gemma/Q8_0/gemma.gguf", {"w": ("q8_0", 32)}, "gemma3")
    assert read("hf://org/gemma").type == "gemma3"


def test_a_mirror_that_ignores_ranges_gives_the_same_answer(hub):
    folder = split_model(hub.root / "mirror", [{"w" * 5000: ("F16", 64)}])
    assert read("hf://org/mirror") == read(str(folder))


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("org/absent", "was not found; if it is private"),
        ("org/gated", "is gated"),
        ("org/gated@v2", "revision v2 was not found"),
        ("org/gated/nothing.gguf", "has no nothing.gguf"),
        ("org/busy", "503"),
        ("org/portal", "does not answer as the Hub does"),
    ],
)
def test_each_error_is_one_line(hub, name, says):
    save(hub.root / "gated/config.json", GEMMA)
    with pytest.raises(InputError, match=says) as refusal:
        read(f"hf://{name}")
    assert "\n" not in str(refusal.value)
    assert refusal.value.hint is None


def test_a_token_opens_a_gated_model(hub, monkeypatch):
    save(hub.root / "gated/config.json", GEMMA)
    monkeypatch.setenv("HF_TOKEN", "made-up")
    assert read("hf://org/gated").type == "gemma3"


@pytest.mark.parametrize("password", ["SESAME", "SES@AME", "SESAME/open", "SESAME#1"])
def test_the_endpoints_password_is_never_printed(hub, password):
    hub.mishaps["listing"] = ["dropped"] * 99
    endpoint = hub.address.replace("://", f"://user:{password}@")
    env = hub.environment() | {"HF_ENDPOINT": endpoint}
    run = dtprobe("policy", "--debug", "--model", "hf://org/a", env=env, prelude=NO_WAITING)
    assert run.code == 2
    assert "SES" not in run.err


@pytest.mark.parametrize("token", ["hf_SES\x01AME", "SESAME\x7f", "SESAMÉ"])
def test_a_damaged_token_is_refused_and_never_printed(hub, monkeypatch, token):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(InputError, match="the Hugging Face token holds") as refusal:
        read("hf://org/a")
    assert "SES" not in f"{refusal.value} {refusal.value.hint}"
    assert hub.requests == []


def test_no_network(hub, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(
            "huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}"
        )
        with pytest.raises(InputError, match=r"cannot reach .*refused"):
            read("hf://org/name")


def test_offline_mode_is_obeyed(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE"):
        read("hf://org/name")


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match=r"dtprobe\[hub\]"):
        read("hf://org/name")
