"""Tiny runs of other libraries' trainers. `main(FOLDER, "first")`, and then `"resumed"`, makes them all.

The libraries take seconds to import, so each of the two interpreters forks its ranks.
"""

import gc
import multiprocessing
import os
from functools import partial
from itertools import islice
from pathlib import Path

import accelerate
import lightning
import peft
import tokenizers
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from trl import SFTConfig, SFTTrainer

import onthefly
from onthefly.integrations.lightning import DataModule
from onthefly.integrations.transformers import LoaderMixin, Seq2SeqTrainer, Trainer

UPDATE, STOP, RATE, IDS = 4, 2, 0.1, 32  # batches in an update; updates before the stop; SGD's rate; the vocabulary
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def corpus(lines, letters):
    def side(step):
        return [" ".join(letters[(line + at) % 5] for at in range(1 + line * step % 7)) for line in range(lines)]

    return {"src": side(2), "tgt": side(3)}


def settings(pairs=True, **keys):
    """The stream has 21 batches, so it ends within an update and a round. The first stage ends after the stop."""
    data = {"a": corpus(60, "abcde") | {"weight": [1, 0]}, "b": corpus(27, "vwxyz") | {"weight": [0, 1]}}
    data["valid"] = corpus(13, "abxyz")
    if not pairs:
        data = {name: {key: value for key, value in each.items() if key != "tgt"} for name, each in data.items()}
    task = {"share_vocab": True} if pairs else {"model_task": "lm"}
    sizes = {"batch_type": "sents", "batch_size": 3, "bucket_size": 12, "schedule": [3], "epochs": 1}
    return {"data": data, "num_workers": 0, "seed": 1} | task | sizes | keys


def tiny_model(pairs):
    torch.manual_seed(0)
    if pairs:
        vocabulary = onthefly.Loader(settings()).vocabs.tgt
        ids = {"pad_token_id": vocabulary.pad, "eos_token_id": vocabulary.eos, "decoder_start_token_id": vocabulary.bos}
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
        return transformers.T5ForConditionalGeneration(
            transformers.T5Config(vocab_size=IDS, dropout_rate=0.0, **sizes, **ids)
        )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=IDS, **sizes))


def tokenizer_of(ids):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "<unk>"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>", pad_token="<blank>")


def arguments(folder, kind=transformers.TrainingArguments, **keys):
    plain = {"optim": "sgd", "learning_rate": RATE, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    quiet = {"use_cpu": True, "bf16": False, "report_to": [], "disable_tqdm": True}
    return kind(str(folder), **plain | quiet | {"max_steps": 100} | keys)


class Stop(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **others):
        control.should_training_stop = state.global_step == STOP


class Recording:
    seen = ()

    def training_step(self, model, inputs, num_items_in_batch=None):
        if (inputs["labels"] != -100).any():
            self.seen = [*self.seen, inputs["input_ids"].tolist()]
        return super().training_step(model, inputs, num_items_in_batch)


def hugging_face(name, folder, world, part):
    pairs, options = name == "seq2seq", {}
    keys = {"gradient_accumulation_steps": UPDATE // world, "save_steps": 4 if part == "unbroken" else STOP}
    keys |= {"logging_steps": 1, "eval_strategy": "steps", "eval_steps": 4}
    if name == "causal":
        parents, args = [Trainer], arguments(folder, **keys)
    elif name == "seq2seq":
        keys |= {"predict_with_generate": True, "generation_max_length": 6}
        parents, args = [Seq2SeqTrainer], arguments(folder, transformers.Seq2SeqTrainingArguments, **keys)
        options = {"compute_metrics": lambda found: {"rows": len(found.predictions)}}
    else:
        keys |= {"optim": "adamw_torch", "lr_scheduler_type": "linear", "gradient_checkpointing": False}
        parents, args = [LoaderMixin, SFTTrainer], arguments(folder, SFTConfig, **keys)
        tokenizer = tokenizer_of(onthefly.Loader(settings(pairs)).vocabs.tgt.ids)
        options = {"processing_class": tokenizer, "peft_config": peft.LoraConfig(r=2, lora_dropout=0.2)}
    trainer = type("Recorded", (Recording, *parents), {})(
        tiny_model(pairs),
        args,
        train_dataset=onthefly.Loader(settings(pairs)),
        eval_dataset=onthefly.Loader(settings(pairs), split="valid"),
        callbacks=[Stop()] * (part == "stopped"),
        **options,
    )
    trainer.train(resume_from_checkpoint=part == "resumed")
    result = {"weights": trainer.model.state_dict(), "seen": trainer.seen, "log": trainer.state.log_history}
    result["shared"] = trainer.train_dataset._group is not None
    return result | ({"predicted": trainer.predict(trainer.eval_dataset)} if pairs else {})


class Scores(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.scores, self.seen, self.validated = torch.nn.Embedding(IDS, 2), [], []

    def forward(self, batch):
        if not batch.filler:
            self.seen.append(batch.src.tolist())
        return self.scores(batch.src).square().mean() * (not batch.filler)

    def training_step(self, batch):
        return self(batch)

    def on_validation_start(self):
        self.validated = []

    def validation_step(self, batch):
        self.validated += batch.line.tolist()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=RATE)


def with_lightning(folder, world, part):
    saving = ModelCheckpoint(folder, "{step}", every_n_train_steps=STOP, save_top_k=-1)
    trainer = lightning.Trainer(
        max_steps=STOP if part == "stopped" else 100,
        accumulate_grad_batches=UPDATE // world,
        callbacks=[saving],
        devices=world,
        **QUIET,
    )
    model, data = Scores(), DataModule(settings())
    trainer.fit(model, data, ckpt_path=folder / f"step={STOP}.ckpt" if part == "resumed" else None)
    result = {"weights": model.state_dict(), "seen": model.seen, "validated": model.validated}
    return result | {"shared": data.loader._group is not None}


def with_accelerate(folder, world, part):
    accelerator, count = accelerate.Accelerator(cpu=True), UPDATE // world
    loader = onthefly.Loader(settings(accum_count=count), group=torch.distributed.group.WORLD)
    scores = Scores()
    model, optimizer = accelerator.prepare(scores, scores.configure_optimizers())
    accelerator.register_for_checkpointing(loader)
    if part == "resumed":
        accelerator.load_state(folder)
    with loader:
        while update := list(islice(loader, count)):
            for batch in update:
                accelerator.backward(model(batch) / count)
            optimizer.step()
            optimizer.zero_grad()
            if part == "stopped" and loader.stats()["updates"] == STOP:
                accelerator.save_state(folder)
                break
    return {"weights": scores.state_dict(), "seen": scores.seen, "shared": loader._group is not None}


RUNS = {name: partial(hugging_face, name) for name in ("causal", "seq2seq", "lora")}
RUNS |= {"lightning": with_lightning, "accelerate": with_accelerate}


def run_rank(folder, parts, rank, world):
    if world > 1:
        numbers = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": world, "LOCAL_WORLD_SIZE": world, "MASTER_PORT": 0}
        os.environ.update({key: str(value) for key, value in numbers.items()}, MASTER_ADDR="127.0.0.1")
        store = (folder / f"store-{parts[0]}").as_uri()
        torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=world)
    for name, run in RUNS.items():
        for part in parts:
            output = folder / f"{name}-{world}-{'unbroken' if part == 'unbroken' else 'broken'}"
            torch.save(run(output, world, part), folder / f"{name}-{world}-{part}-{rank}.pt")


def main(folder, launch):
    folder, parts = Path(folder), ["unbroken", "stopped"] if launch == "first" else ["resumed"]
    for pairs in (True, False):  # so that the ranks inherit what is imported and compiled on first use
        tiny_model(pairs), next(onthefly.Loader(settings(pairs)))
    gc.freeze()  # the trainers collect garbage at each start
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_rank, args=(folder, parts, *each)) for each in [(0, 1), (0, 2), (1, 2)]]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(240)
        rank.kill()
    return any(rank.exitcode != 0 for rank in ranks)
