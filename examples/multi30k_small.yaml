# The first 5,000 pairs of Multi30k, split the same way in every epoch: the baseline for multi30k_sampling.yaml and
# low_resource.yaml. benchmarks/quality.py compares the three.
#
#   onthefly build_vocab -config examples/multi30k_small.yaml -set data=multi30k
#   onthefly train -config examples/multi30k_small.yaml -set data=multi30k
extends: multi30k.yaml
variables:
  run: run/multi30k_small
  dropout: 0.2
  pieces: 5000
  patience: 10   # validations without a rise

data:
  multi30k: {max_lines: 5000}

learn_subwords_size: ${pieces}
learn_subwords_options: {model_type: unigram}

batch_type: sents   # with tokens, sampled pieces would leave fewer sentences in each update
batch_size: 64
layers: 2
hidden_size: 128
transformer_ff: 256
dropout: ${dropout}
model_dtype: fp32

# No end is fixed. The moving average stands in for a rate that falls to zero.
decay_method: noam
learning_rate: 1
average_decay: 0.003
train_steps: 0
valid_steps: 250
valid_metrics: [BLEU, chrF]
early_stopping: ${patience}
early_stopping_criteria: [BLEU]
report_every: 250
save_checkpoint_steps: 250
keep_checkpoint: 1
save_model: ${run}/model
