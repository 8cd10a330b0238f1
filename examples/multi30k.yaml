# English to German on Multi30k, in under half an hour of two CPU cores. docs/benchmarks.md has the scores.
# The text is data/task1/raw of github.com/multi30k/dataset, unpacked.
#
#   onthefly build_vocab -config examples/multi30k.yaml -set data=multi30k
#   onthefly train -config examples/multi30k.yaml -set data=multi30k
variables:
  data: ../shared/data/multi30k
  run: run/multi30k

data:
  multi30k: {path_src: "${data}/train.en", path_tgt: "${data}/train.de"}
  valid: {path_src: "${data}/val.en", path_tgt: "${data}/val.de"}

# A small vocabulary suits a small corpus, and the output layer is much of the work.
transforms: [sentencepiece]
learn_subwords: true
learn_subwords_size: 4000
learn_subwords_options: {model_type: bpe, character_coverage: 1.0}
src_subword_model: ${run}/subwords.model
src_vocab: ${run}/vocab.txt
share_vocab: true

batch_type: tokens
batch_size: 2048
num_workers: 0

layers: 3
hidden_size: 192
heads: 4
transformer_ff: 512
share_embeddings: true
share_decoder_embeddings: true
dropout: 0.15
attention_dropout: 0
model_dtype: bf16   # use fp32 on a processor without bf16 instructions

decay_method: linear
learning_rate: 0.003
warmup_steps: 400
max_grad_norm: 1
train_steps: 6000
valid_steps: 1000
report_every: 200
save_model: ${run}/model
resume: auto
