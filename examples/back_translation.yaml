# Tagged back-translation: a reverse model translates monolingual target text, and the result joins the training data
# behind the tag <BT>, which tells the model that the source is synthetic. One file trains both models.
#
#   onthefly build_vocab -config examples/back_translation.yaml
#   onthefly train -config examples/back_translation.yaml -reverse -set model=reverse synthetic_weight=0
#   onthefly translate -model run/back_translation/reverse_step_600.pt -transforms_from parallel \
#       -src onthefly/starter/mono.toy -output run/back_translation/mono.en
#   onthefly train -config examples/back_translation.yaml -set translated=run/back_translation/mono.en

variables:                        # change any of them with -set NAME=VALUE
  train_src: onthefly/starter/train.en
  train_tgt: onthefly/starter/train.toy
  valid_src: onthefly/starter/valid.en
  valid_tgt: onthefly/starter/valid.toy
  mono: onthefly/starter/mono.toy # text in the target language
  translated: ${mono}             # its translation; until there is one, a copy stands in
  synthetic_weight: 1             # 0 leaves the synthetic corpus out
  run: run/back_translation
  model: forward

data:
  parallel:
    path_src: ${train_src}
    path_tgt: ${train_tgt}
    weight: 1                     # half of the lines are real, however much synthetic text there is
  synthetic:
    path_src: ${translated}
    path_tgt: ${mono}
    weight: ${synthetic_weight}
    transforms: [sentencepiece, {prefix: {src_prefix: <BT>}}, filtertoolong]
  valid:
    path_src: ${valid_src}
    path_tgt: ${valid_tgt}

transforms: [uppercase, sentencepiece, filtertoolong]
prob: 0.01                        # of the real pairs are in capitals, as headlines are
keep_accents: true
src_subword_model: ${run}/subwords.model
src_subword_nbest: -1             # sample the source's segmentation, in either direction
src_subword_alpha: 0.5
learn_subwords: true
src_vocab: ${run}/vocab.txt
share_vocab: true

batch_type: tokens
share_embeddings: true
share_decoder_embeddings: true
save_model: ${run}/${model}
resume: auto

# Sized for the toy corpus on a CPU. The comments give values for real data.
learn_subwords_size: 120          # 32000
batch_size: 1024                  # 4096, with accum_count: 4
layers: 2                         # 6
hidden_size: 96                   # 512
heads: 4                          # 8
transformer_ff: 256               # 2048
learning_rate: 0.5                # 1
warmup_steps: 150                 # 4000
train_steps: 600                  # 100000
valid_steps: 200                  # 5000
