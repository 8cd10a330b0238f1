# multi30k_small.yaml with subword sampling: each epoch splits the words anew. It learns more slowly, so let it run until
# it stops. Keep the vocabulary large too: one run with pieces=2000 and patience=4 gained nothing on the test set.
#
#   onthefly build_vocab -config examples/multi30k_sampling.yaml -set data=multi30k
#   onthefly train -config examples/multi30k_sampling.yaml -set data=multi30k
extends: multi30k_small.yaml
variables:
  run: run/multi30k_sampling
  alpha: 0.25     # the lower, the more the pieces vary
  tgt_nbest: -1   # 1 leaves the target unsampled

src_subword_nbest: -1
tgt_subword_nbest: ${tgt_nbest}
src_subword_alpha: ${alpha}
tgt_subword_alpha: ${alpha}
save_model: ${run}/model
