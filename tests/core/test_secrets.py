"""No password or token is printed or saved, whoever's message quotes it."""

import json

import pytest

from dtprobe.core.problems import InputError
from dtprobe.core.secrets import redact, redact_json
from tests.support import dtprobe, interpreter

SECRET = "SESAME-0pen"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at http://me:pw@proxy:3128/x failed", "at http://***@proxy:3128/x failed"),
        ("https://me:p/w@#@host/", "https://***@host/"),
        ("https://me@example.org:pw@host/", "https://***@host/"),
        ("https://token@host/repo.git", "https://***@host/repo.git"),
        ("hf://me:pw@org/name", "hf://***@org/name"),
        ("https://cdn/f?a=1&X-Amz-Signature=ab12&b", "https://cdn/f?a=1&X-Amz-Signature=***&b"),
        ("'https://host/f?access_token=ab12'", "'https://host/f?access_token=***'"),
        ("header b'Bearer abcd1234\\x01'", "header b'Bearer ***'"),
        (f"token hf_{'a1' * 17}.", "token hf_***."),
        ("t.py --hf_token ab12 --api-key='a b' -v", "t.py --hf_token *** --api-key=*** -v"),
    ],
)
def test_a_secret_is_hidden_and_the_rest_is_kept(text, shown, monkeypatch):
    # This variable quotes the parameters, and `redact` looks for passwords in the environment.
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    assert redact(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "hf://gpt2@main",
        "hf://org/name@v2/file.gguf",
        "http://mirror:8080/org/name@main",
        "https://github.com/pytorch/pytorch/issues/1?q=token",
        "hf_quant_config.json",
        "t.py --max-tokens 5 --tokenizer gpt2 --use-token --fast",
    ],
)
def test_what_only_looks_like_a_secret_is_kept(text):
    assert redact(text) == text


def test_json_stays_valid_where_a_match_could_reach_across_strings():
    document = {"a": 'say "http://me:pw@host"', "b": "http://host:x", "c": "me@host"}
    assert json.loads(redact_json(json.dumps(document))) == document | {
        "a": 'say "http://***@host"'
    }


def test_an_error_of_the_python_api_holds_no_secret():
    error = InputError("http://me:pw@host: not found", "Try http://me:pw@host/")
    assert "pw" not in f"{error!r} {error.hint}"


@pytest.mark.parametrize("option", ["--model", "--from", "--arch", "--dtype", "--no-such-option"])
def test_a_url_on_the_command_line_is_repeated_without_its_password(option):
    run = dtprobe("policy", f"{option}=https://me:{SECRET}@host/model")
    assert run.code == 2
    assert SECRET not in run.err


def test_an_unexpected_error_and_its_traceback_hold_no_secret():
    prelude = (
        "import os, dtprobe.api.policy as api\n"
        "def fail(*_, **__): raise KeyError(os.environ['WANDB_API_KEY'])\n"
        "api.decide = fail"
    )
    env = {"WANDB_API_KEY": f"{SECRET}\x01{SECRET}2"}
    run = dtprobe("policy", "--arch", "T4", "--json", "--debug", prelude=prelude, env=env)
    assert run.problems == [("error", "unexpected")]
    assert "Traceback" in run.err
    assert "SESAME" not in run.out + run.err


def test_a_librarys_error_reaches_no_output_with_its_secrets(tmp_path):
    message = f"f'no route to https://me:{SECRET}@index with {{os.environ[\"HF_TOKEN\"]}}'"
    python = interpreter(tmp_path)
    (tmp_path / "torch.py").write_text(f"import os\nraise OSError({message})")
    words = ["verify", "-d", "cpu", "--via", "torch", "--python", python, "--debug"]
    reports = {name: tmp_path / name for name in ("junit", "markdown", "prometheus")}
    options = [f"--{name}={path}" for name, path in reports.items()]
    env = {"HF_TOKEN": "SESAME-t0ken"}
    runs = [dtprobe(*words, *more, env=env) for more in (options, ["--json"])]
    outputs = [*(run.out + run.err for run in runs), *(p.read_text() for p in reports.values())]
    assert "no route to https://***@index with ***" in runs[1].out
    assert [text for text in outputs if "SESAME" in text] == []


def test_a_snapshot_records_only_known_variables_and_none_of_their_secrets():
    env = {"MY_LOGIN": SECRET, "CUDA_MPS_PIPE_DIRECTORY": f"nfs://me:{SECRET}@host/mps"}
    run = dtprobe("list", "--json", env=env)
    assert run.json["environment"] == {"CUDA_MPS_PIPE_DIRECTORY": "nfs://***@host/mps"}


def test_a_password_from_a_variables_url_is_hidden_where_it_is_quoted_alone():
    env = {"HTTPS_PROXY": f"http://me:{SECRET}@proxy"}
    assert "'***' is not a known card" in dtprobe("policy", "--arch", SECRET, env=env).err


def test_a_password_that_is_a_plain_word_does_not_change_names():
    run = dtprobe("policy", "--arch", "L4", "--json", env={"DB_PASSWORD": "activations"})
    assert run.json["common"]["activations"] == "bf16"
