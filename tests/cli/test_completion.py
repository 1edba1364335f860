import shlex

import pytest

from tests.stubs import H100
from tests.support import ROOT, dtprobe, program, run

FILES = {"bash": "dtprobe.bash", "zsh": "_dtprobe", "fish": "dtprobe.fish"}

# Each sources the script, completes $LINE, and prints the candidates.
DRIVERS = {
    "bash": """source "$SCRIPT"; read -ra COMP_WORDS <<<"$LINE"
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _dtprobe_completion dtprobe; echo "${COMPREPLY[@]}"
        """,
    # zsh completes only in its line editor, so this types into one.
    "zsh": r"""zmodload zsh/zpty; zpty shell zsh -fi
        zpty -w shell 'fpath=(${SCRIPT:h} $fpath); autoload compinit; compinit -uD; PS1='
        zpty -w shell 'show() { zle complete-word; print -r "<$BUFFER>"; exit }; zle -N show'
        zpty -w shell "bindkey '^I' show; print re''ady"; zpty -r shell seen '*ready*'
        zpty -w -n shell "$LINE"$'\t'; zpty -r shell seen '*<dtprobe*>*'; print -r ${seen##*<}
        """,
    "fish": 'source "$SCRIPT"; complete -C "$LINE"',
}


@pytest.mark.parametrize("shell", FILES)
def test_the_shipped_script_has_not_drifted(shell):
    assert (ROOT / "completions" / FILES[shell]).read_text() == dtprobe("completion", shell).out


@pytest.mark.parametrize("shell", FILES)
@pytest.mark.parametrize(
    ("line", "word"),
    [("pol", "policy"), ("verify -f bf", "bf16"), ("policy --arch gfx95", "gfx950"),
     ("policy --for vl", "vllm"), ("verify -d g", "gpu")],
)  # fmt: skip
def test_a_real_shell_completes_without_touching_a_driver(stubs, tmp_path, shell, line, word):
    script = ROOT / "completions" / FILES[shell]
    env = {**stubs.nvml(H100).env, "SCRIPT": script, "LINE": f"dtprobe {line}", "HOME": tmp_path}
    done = run([program(shell), "-c", DRIVERS[shell]], env=env)
    assert word in shlex.split(done.out.replace(">", " ")), done.err
    assert stubs.calls() == []
