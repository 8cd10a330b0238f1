# A decoder-only language model on packed rows. Each row holds several examples, so there is little padding.
# Segment ids keep attention inside an example, and positions start again with each.
#
#   onthefly build_vocab -config examples/language_model.yaml
#   onthefly train -config examples/language_model.yaml

variables:                        # change any of them with -set NAME=VALUE
  train: onthefly/starter/train.en   # one document a line; for running text, change path_src to path_txt
  valid: onthefly/starter/valid.en
  run: run/language_model

data:
  train:
    path_src: ${train}
  valid:
    path_src: ${valid}

model_task: lm                    # one side, which takes the src_* options and arrives as batch.tgt
transforms: [sentencepiece, window]   # window cuts what is longer than a row, so no text is dropped
src_subword_model: ${run}/subwords.model
learn_subwords: true
learn_subwords_options: {byte_fallback: true}   # no <unk>, whatever the character
src_vocab: ${run}/vocab.txt

batch_type: tokens
max_relative_positions: -1        # rotary
layer_norm: rms
pos_ffn_activation_fn: silu
share_decoder_embeddings: true
dropout: 0
attention_dropout: 0
label_smoothing: 0
adam_beta2: 0.95
max_grad_norm: 1
decay_method: linear              # up to learning_rate, then down to zero at train_steps
save_model: ${run}/model
resume: auto

# Sized for the toy corpus on a CPU. The comments give values for real data.
pack: 128                         # 1024: the length of a row
size: 126                         # 1022: a window, which with <s> and </s> fills a row
stride: 126                       # 1022: no overlap
learn_subwords_size: 320          # 32000
batch_size: 1024                  # 16384, with accum_count: 8
layers: 2                         # 12
hidden_size: 96                   # 768
heads: 4                          # 12
transformer_ff: 256               # 2048
learning_rate: 0.003              # 0.0006
warmup_steps: 150                 # 2000
train_steps: 600                  # 50000
valid_steps: 200                  # 1000
