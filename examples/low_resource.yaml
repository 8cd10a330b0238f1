# Little parallel text, and more in the target language alone. Two autoencoders learn from that: one repairs noise,
# and one turns a segmentation into another that shares no piece with it ("taboo"), so that it cannot just copy.
# A schedule moves the weight from them to translation.
#
#   onthefly build_vocab -config examples/low_resource.yaml
#   onthefly debug_transforms -config examples/low_resource.yaml -corpus taboo
#   onthefly train -config examples/low_resource.yaml
#   onthefly translate -model run/low_resource/model_step_600.pt -transforms_from parallel \
#       -src onthefly/starter/test.en -output run/low_resource/test.toy

variables:                        # change any of them with -set NAME=VALUE
  src_lang: en
  tgt_lang: toy
  train_src: onthefly/starter/train.en
  train_tgt: onthefly/starter/train.toy
  valid_src: onthefly/starter/valid.en
  valid_tgt: onthefly/starter/valid.toy
  mono: onthefly/starter/mono.toy # text in the target language
  run: run/low_resource

data:
  parallel:
    path_src: ${train_src}
    path_tgt: ${train_tgt}
    weight: [2, 7, 9]             # one weight for each stage of the schedule
  denoise:
    path_src: ${mono}             # without path_tgt, a corpus is its own target
    src_lang: ${tgt_lang}
    weight: [5, 2, 1]
    transforms: [reorder, sentencepiece, drop, tokenmask, lang_prefix_both, filtertoolong]
    tokenmask_temperature: [0.5, 1, 2]   # an option can follow the schedule too: fewer masks in each stage
  taboo:
    path_src: ${mono}
    src_lang: ${tgt_lang}
    weight: [3, 1, 0]             # 0 pauses it
    transforms: [taboo, lang_prefix_both, filtertoolong]   # taboo is a tokenizer, and adds a tag of its own
  valid:
    path_src: ${valid_src}
    path_tgt: ${valid_tgt}

src_lang: ${src_lang}
tgt_lang: ${tgt_lang}
transforms: [sentencepiece, lang_prefix_both, filtertoolong]
src_subword_model: ${run}/subwords.model
src_subword_nbest: -1             # sample segmentations on both sides
tgt_subword_nbest: -1
src_subword_alpha: 0.5
tgt_subword_alpha: 0.5
learn_subwords: true              # a unigram model, which taboo needs
src_vocab: ${run}/vocab.txt
share_vocab: true

batch_type: tokens
share_embeddings: true
share_decoder_embeddings: true
save_model: ${run}/model
resume: auto

# Sized for the toy corpus on a CPU. The comments give values for real data.
schedule: [100, 400]              # [40000, 60000]: the updates after which the next weights apply
learn_subwords_size: 120          # 8000
batch_size: 1024                  # 4096
layers: 2                         # 6
hidden_size: 96                   # 512
heads: 4                          # 8
transformer_ff: 256               # 1024
dropout: 0.1                      # 0.3
learning_rate: 0.5                # 1
warmup_steps: 150                 # 4000
train_steps: 600                  # 80000
valid_steps: 200                  # 2000
