"""Train and evaluate with transformers' Trainer."""

import tempfile

from digests import run, show
from tiny_llama import labelled_batch, llama
from transformers import PrinterCallback, Trainer, TrainingArguments


def dataset(lengths):
    columns = labelled_batch(lengths)
    return [{name: rows[index] for name, rows in columns.items()} for index in range(len(lengths))]


def fit(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            output_dir=folder,
            use_cpu=True,
            bf16=True,
            max_steps=4,
            warmup_steps=1,
            learning_rate=1e-3,
            weight_decay=0.01,
            max_grad_norm=0.5,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            eval_strategy="steps",
            eval_steps=2,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **options,
        )
        held_out = dataset([16, 7, 12, 16])
        trainer = Trainer(
            model, arguments, train_dataset=dataset([16, 9, 13, 16] * 4), eval_dataset=held_out
        )
        trainer.remove_callback(PrinterCallback)  # it prints running times
        trainer.train()
        for key in ("loss", "grad_norm", "eval_loss"):
            show(key, [entry[key] for entry in trainer.state.log_history if key in entry])
        show("predictions", trainer.predict(held_out).predictions)
        show("weights", *model.parameters())


def bf16():
    fit(llama())


def bf16_with_checkpointing():
    model = llama(attention_dropout=0.1, use_cache=False, attn_implementation="eager")
    fit(model, activation_checkpointing=True)


if __name__ == "__main__":
    run(bf16, bf16_with_checkpointing)
