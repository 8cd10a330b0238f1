"""Trainers of Hugging Face Transformers that take a `Loader` as `train_dataset` and as `eval_dataset`."""

from onthefly.errors import import_extra

import_extra("transformers", "transformers", "onthefly.integrations.transformers")
import_extra("accelerate", "transformers", "onthefly.integrations.transformers")

from onthefly.integrations.transformers.trainer import LoaderMixin, Seq2SeqTrainer, Trainer  # noqa: E402

__all__ = ["LoaderMixin", "Seq2SeqTrainer", "Trainer"]
