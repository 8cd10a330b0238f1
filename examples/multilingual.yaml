# One model for several directions. Tags name the languages, and a temperature lifts the share of small corpora.
#
#   onthefly build_vocab -config examples/multilingual.yaml
#   onthefly train -config examples/multilingual.yaml
#   onthefly translate -model run/multilingual/model_step_600.pt -src_lang toy -tgt_lang en \
#       -src onthefly/starter/test.toy -output run/multilingual/test.en
#
# There is only one toy language, so 200 other lines of it play the small language "xx".

variables:                        # change any of them with -set NAME=VALUE
  large: toy                      # a language with much data
  large_en: onthefly/starter/train.en
  large_other: onthefly/starter/train.toy
  small: xx                       # and one with little
  small_en: onthefly/starter/valid.en
  small_other: onthefly/starter/valid.toy
  large_valid_en: onthefly/starter/test.en
  large_valid_other: onthefly/starter/test.toy
  small_valid_en: onthefly/starter/test.en
  small_valid_other: onthefly/starter/test.toy
  run: run/multilingual

data:
  en-${large}: &large {path_src: ${large_en}, path_tgt: ${large_other}, src_lang: en, tgt_lang: ${large}}
  en-${small}: &small {path_src: ${small_en}, path_tgt: ${small_other}, src_lang: en, tgt_lang: ${small}}
  # The same files the other way round. `reverse` swaps the languages too.
  ${large}-en: {<<: *large, reverse: true}
  ${small}-en: {<<: *small, reverse: true}
  # Each validation set is reported by its name.
  valid-en-${large}: {<<: *large, split: valid, path_src: ${large_valid_en}, path_tgt: ${large_valid_other}}
  valid-en-${small}: {<<: *small, split: valid, path_src: ${small_valid_en}, path_tgt: ${small_valid_other}}

mixing: temperature
mixing_temperature: 5             # shares follow size^(1/5): 25 times the lines get 1.9 times the share

transforms: [sentencepiece, lang_prefix_both, filtertoolong]   # sources begin like <FROM_en> <TO_toy>
src_subword_model: ${run}/subwords.model
src_subword_nbest: -1             # a small corpus comes round often, but in new pieces each time
src_subword_alpha: 0.5
learn_subwords: true              # from a sample with the same shares, so small languages get their pieces
src_vocab: ${run}/vocab.txt
src_vocab_size: 0                 # keep every piece
share_vocab: true

batch_type: tokens
share_embeddings: true
share_decoder_embeddings: true
save_model: ${run}/model
resume: auto

# Sized for the toy corpus on a CPU. The comments give values for real data.
learn_subwords_size: 120          # 32000 to 64000
batch_size: 1024                  # 4096, with accum_count: 8
layers: 2                         # 6
hidden_size: 96                   # 512
heads: 4                          # 8
transformer_ff: 256               # 2048
learning_rate: 0.5                # 1
warmup_steps: 150                 # 4000
train_steps: 600                  # 200000
valid_steps: 200                  # 5000
