# BART pretraining: the model restores a passage whose sentences were shuffled and whose spans were masked.
#
#   onthefly build_vocab -config examples/bart.yaml
#   onthefly debug_transforms -config examples/bart.yaml
#   onthefly train -config examples/bart.yaml
#
# There is no validation set: validation gets no noise, so it would only measure copying.

variables:                        # change any of them with -set NAME=VALUE
  # One sentence a line, in their order, with a blank line between documents.
  text: onthefly/starter/train.en
  run: run/bart

data:
  text:
    path_src: ${text}             # without path_tgt, a corpus is its own target

transforms: [docify, sentencepiece, bart, filtertoolong]   # docify joins neighbouring lines into a passage
permute_sent_ratio: 1             # shuffle all sentences
mask_ratio: 0.3                   # of the words
mask_length: span-poisson
poisson_lambda: 3                 # the mean number of words in a span
replace_length: 1                 # one <mask> for a span, so its length is hidden too
src_seq_length: 512
tgt_seq_length: 512
src_subword_model: ${run}/subwords.model
learn_subwords: true
src_vocab: ${run}/vocab.txt
share_vocab: true

batch_type: tokens
share_embeddings: true
share_decoder_embeddings: true
pos_ffn_activation_fn: gelu
decay_method: linear              # up to learning_rate, then down to zero at train_steps
save_model: ${run}/model
resume: auto

# Sized for the toy corpus on a CPU. The comments give values for real data.
max_context: 2                    # 30: the most lines that join the first
doc_length: 40                    # 300 words, which should stay under 512 pieces
learn_subwords_size: 64           # 32000
batch_size: 1024                  # 8192, with accum_count: 8
layers: 2                         # 6
hidden_size: 96                   # 768
heads: 4                          # 12
transformer_ff: 256               # 3072
learning_rate: 0.003              # 0.0004
warmup_steps: 150                 # 10000
train_steps: 600                  # 500000
