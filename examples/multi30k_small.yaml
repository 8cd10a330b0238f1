# The first 5,000 pairs of Multi30k, to see what BPE-dropout and noise buy. docs/benchmarks.md has the scores.
#
#   onthefly build_vocab -config examples/multi30k_small.yaml -set data=multi30k
#   onthefly train -config examples/multi30k_small.yaml -set data=multi30k bpe_dropout=0.1 noise=0.7
extends: multi30k.yaml
variables:
  run: run/multi30k_small
  bpe_dropout: 0
  noise: 100   # a temperature: 100 is none, and 0.7 about one token a sentence for each transform

data:
  multi30k: {max_lines: 5000}

transforms: [bpe, switchout, drop, tokenmask]
learn_subwords_size: 2000
learn_subwords_options: null
src_subword_alpha: ${bpe_dropout}
tgt_subword_alpha: ${bpe_dropout}
switchout_temperature: ${noise}
drop_temperature: ${noise}
tokenmask_temperature: ${noise}

batch_size: 1024
layers: 2
hidden_size: 128
transformer_ff: 256
dropout: 0.1
learning_rate: 0.004
warmup_steps: 300
train_steps: 2500
valid_steps: 2500
save_model: ${run}/model_${bpe_dropout}_${noise}
