# Filtering by a model's scores. A model of the clean corpus scores a crawl, in which every fourth target belongs to
# another sentence. Training then skips the pairs below a threshold, and the crawl's files stay as they are.
#
#   onthefly build_vocab -config examples/back_translation.yaml
#   onthefly train -config examples/back_translation.yaml -set synthetic_weight=0
#   onthefly score -model run/back_translation/forward_step_600.pt -transforms_from parallel \
#       -src onthefly/starter/test.en -tgt examples/crawl.toy -output run/filtering/crawl.scores
#   onthefly train -config examples/filtering.yaml -train_from run/back_translation/forward_step_600.pt -set threshold=-1.5
#
# To choose the threshold, read the pairs in the order of their scores:
# paste run/filtering/crawl.scores onthefly/starter/test.en examples/crawl.toy | sort -g | less

variables:                        # change any of them with -set NAME=VALUE
  clean: onthefly/starter/train
  crawl_src: onthefly/starter/test.en
  crawl_tgt: examples/crawl.toy
  threshold: -1.5                 # a mean log-probability; another one needs no new scores
  run: run/filtering

data:
  clean: {path_src: "${clean}.en", path_tgt: "${clean}.toy", weight: 9}
  crawl:
    path_src: ${crawl_src}
    path_tgt: ${crawl_tgt}
    path_sco: ${run}/crawl.scores # its first column becomes the field sco
    transforms: [{filter_field: {field: sco, min: "${threshold}"}}, sentencepiece]

transforms: [sentencepiece]
src_subword_model: run/back_translation/subwords.model
src_vocab: run/back_translation/vocab.txt
share_vocab: true

batch_type: tokens
reset_optim: all
save_model: ${run}/model
resume: auto

# Sized for the toy corpus on a CPU. The comments give values for real data.
batch_size: 1024                  # 4096, with accum_count: 4
learning_rate: 0.5                # 1
warmup_steps: 150                 # 4000
train_steps: 200                  # 20000
