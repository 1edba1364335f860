"""What transformers really allocates judges `activation_bytes` and `training_bytes`."""

import weakref

import pytest

from tests.policy.sized import GIB, LLAMA_8B

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
SIZES = LLAMA_8B | {"num_hidden_layers": 2}
TOKENS = 4096


class Peak(torch.utils._python_dispatch.TorchDispatchMode):
    """Finds the most bytes that the results of operations take at once."""

    def __init__(self):
        super().__init__()
        self.alive, self.bytes = weakref.WeakKeyDictionary(), 0

    def __torch_dispatch__(self, function, classes, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for each in torch.utils._pytree.tree_leaves(result):
            if isinstance(each, torch.Tensor):
                self.alive[each.untyped_storage()] = each.untyped_storage().nbytes()
        self.bytes = max(self.bytes, sum(self.alive.values()))
        return result


def read_prompt(model, tokens):
    with torch.no_grad():
        model(tokens, logits_to_keep=1)


def train(model, tokens):
    model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.train().parameters(), foreach=False)
    for _ in range(2):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("work", [read_prompt, train])
def test_the_peak_is_close_to_what_was_counted(sized, work):
    config, training = transformers.AutoConfig.for_model(**SIZES), work is train
    dtype = torch.float32 if training else torch.bfloat16
    with torch._subclasses.FakeTensorMode(), Peak() as peak:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
        work(model, torch.zeros(1, TOKENS, dtype=torch.long))
    gib = 2 * model.num_parameters() / GIB
    facts = sized(SIZES, gib, "H100", for_="transformers", training=training).model
    parts = (facts.weight_bytes, facts.training_bytes, facts.cache_bytes, facts.activation_bytes)
    assert 0.75 < peak.bytes / sum(filter(None, parts)) < 1.02
