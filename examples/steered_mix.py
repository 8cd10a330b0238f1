"""A loop with Accelerate that gives more weight to the corpora with a higher loss. Run it again, and it continues.

python examples/steered_mix.py

For several processes, start it with `accelerate launch` or `torchrun`.
"""

import argparse
from itertools import islice
from pathlib import Path

import torch
from accelerate import Accelerator
from transformers import LlamaConfig, LlamaForCausalLM

import onthefly

ROUND = 20  # updates between two changes of the weights

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--config", default="examples/steered_mix.yaml")
parser.add_argument("--rounds", type=int, default=10)
parser.add_argument("--output", type=Path, default="run/steered_mix")
args = parser.parse_args()

accelerator = Accelerator(cpu=not torch.accelerator.is_available())
loader = onthefly.Loader(args.config, group=torch.distributed.group.WORLD)  # which is None in a single process
torch.manual_seed(0)
sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
model = LlamaForCausalLM(LlamaConfig(vocab_size=len(loader.vocabs.tgt), **sizes))
model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=3e-3))  # but not the loader
accelerator.register_for_checkpointing(loader)
newest = args.output / "newest"
if newest.exists():
    accelerator.load_state(newest)

with loader:
    for number in range(loader.stats()["updates"] // ROUND + 1, args.rounds + 1):
        sums = torch.zeros(2, len(loader.corpus_names), device=accelerator.device)  # of losses, and of tokens
        for batch in islice(loader, ROUND):
            batch = batch.to(accelerator.device)
            inputs = batch.model_inputs(accelerator.unwrap_model(model))
            output = model(**inputs)
            accelerator.backward(output.loss)
            optimizer.step()
            optimizer.zero_grad()

            labels = inputs["labels"][:, 1:]
            learned = labels >= 0
            logits = output.logits.detach()[:, :-1]
            losses = torch.nn.functional.cross_entropy(logits[learned], labels[learned], reduction="none")
            sums.index_add_(1, batch.token_corpus()[:, 1:][learned], torch.stack([losses, torch.ones_like(losses)]))

        loss, tokens = accelerator.reduce(sums, "sum")  # all ranks must set the same weights
        weights = {name: float(loss[at] / tokens[at]) for at, name in enumerate(loader.corpus_names) if tokens[at]}
        loader.set_weights(weights)
        accelerator.print(
            f"round {number}: losses, and so weights,", {name: round(w, 2) for name, w in weights.items()}
        )

        accelerator.save_state(args.output / f"round_{number}")
        accelerator.wait_for_everyone()
        if accelerator.is_main_process:  # a kill during the save leaves the link to the last whole one
            (link := args.output / "link").unlink(missing_ok=True)
            link.symlink_to(f"round_{number}")
            link.replace(newest)
