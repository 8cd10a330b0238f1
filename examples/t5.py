"""Fine-tuning T5 with Transformers' Seq2SeqTrainer, on sampled subwords. Run it again, and it continues.

python examples/t5.py
"""

import argparse
from pathlib import Path

from sacrebleu import corpus_chrf
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, EvalPrediction, Seq2SeqTrainingArguments

import onthefly
from onthefly.integrations.transformers import Seq2SeqTrainer


def chrf(found: EvalPrediction) -> dict[str, float]:
    outputs, references = (
        tokenizer.batch_decode(ids.clip(min=0), skip_special_tokens=True)  # -100 becomes T5's padding
        for ids in (found.predictions, found.label_ids)
    )
    return {"chrf": corpus_chrf(outputs, [references]).score}


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--config", default="examples/t5.yaml")
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--output", type=Path, default="run/t5")
args = parser.parse_args()

loader = onthefly.Loader(args.config)
pretrained = loader.config.src_subword_model
tokenizer = AutoTokenizer.from_pretrained(pretrained)
trainer = Seq2SeqTrainer(
    AutoModelForSeq2SeqLM.from_pretrained(pretrained),
    Seq2SeqTrainingArguments(
        str(args.output),
        max_steps=args.steps,
        optim="adafactor",
        learning_rate=1e-3,
        lr_scheduler_type="constant",
        logging_steps=10,
        save_steps=100,
        save_total_limit=2,
        eval_strategy="steps",
        eval_steps=100,
        predict_with_generate=True,
        generation_max_length=48,
    ),
    train_dataset=loader,
    eval_dataset=onthefly.Loader(args.config, split="valid"),
    processing_class=tokenizer,
    compute_metrics=chrf,
)
trainer.train(resume_from_checkpoint=any(args.output.glob("checkpoint-*")))
trainer.save_model()
