# 5,000 English-German pairs, helped by 12,000 other German lines and 12,000 English-French pairs. The German is
# back-translated, and feeds two autoencoders: one repairs noise, and one turns a segmentation into another that shares
# no piece with it ("taboo"), so that it cannot just copy. A schedule moves the weight to English-German.
# For -model, take the update that the log names as the best.
#
#   mkdir -p run/parts
#   sed -n 5001,17000p multi30k/train.de > run/parts/mono.de
#   sed -n 17001,29000p multi30k/train.en > run/parts/french.en
#   gzip -dc multi30k/train.fr.gz | sed -n 17001,29000p > run/parts/french.fr
#   onthefly build_vocab -config examples/multi30k_small.yaml -set data=multi30k run=run/reverse pieces=2000
#   onthefly train -config examples/multi30k_small.yaml -reverse -set data=multi30k run=run/reverse pieces=2000 \
#       dropout=0.1 patience=4
#   onthefly translate -model run/reverse/model_step_1750.pt -src run/parts/mono.de -output run/parts/mono.en
#   onthefly build_vocab -config examples/low_resource.yaml -set data=multi30k
#   onthefly debug_transforms -config examples/low_resource.yaml -set data=multi30k -corpus taboo
#   onthefly train -config examples/low_resource.yaml -set data=multi30k
#   onthefly translate -model run/low_resource/model_step_9750.pt -transforms_from multi30k \
#       -src multi30k/test_2016_flickr.en -output run/low_resource/test.de
extends: multi30k_small.yaml
variables:
  run: run/low_resource
  parts: run/parts
  dropout: 0.1
  pieces: 3000
  patience: 4

schedule: [1000, 3000]            # the updates after which the next weights apply
data:
  multi30k:
    weight: [2, 3, 4]             # one weight for each stage
  synthetic:
    path_src: ${parts}/mono.en
    path_tgt: ${parts}/mono.de
    weight: [2, 4, 5]
    extra_prefix: <BT>            # tells the model that the source is synthetic
  french:
    path_src: ${parts}/french.en
    path_tgt: ${parts}/french.fr
    tgt_lang: fr
    weight: [3, 2, 1]
  denoise:
    path_src: ${parts}/mono.de    # without path_tgt, a corpus is its own target
    src_lang: de
    weight: [2, 1, 0]             # 0 pauses it
    transforms: [reorder, sentencepiece, drop, tokenmask, lang_prefix_both]
    tokenmask_temperature: [0.5, 1, 1]   # an option can follow the schedule too: fewer masks later
  taboo:
    path_src: ${parts}/mono.de
    src_lang: de
    weight: [1, 0, 0]
    transforms: [taboo, lang_prefix_both]   # taboo is a tokenizer, and adds a tag of its own
  valid:
    weight: [0, 0, 1]             # only the last stage can stop the run

src_lang: en
tgt_lang: de
transforms: [sentencepiece, lang_prefix_both]
src_subword_nbest: -1
src_subword_alpha: 0.25
save_model: ${run}/model
