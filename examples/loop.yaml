# The data of pytorch_loop.py and lightning_loop.py. A config for your own loop needs no model keys.
data:
  train: {path_src: onthefly/starter/train.en, path_tgt: onthefly/starter/train.toy}
  valid: {path_src: onthefly/starter/valid.en, path_tgt: onthefly/starter/valid.toy}

transforms: [sentencepiece, filtertoolong]
src_subword_model: run/loop/subwords.model
src_subword_nbest: -1
src_subword_alpha: 0.5
learn_subwords: true
learn_subwords_size: 120
src_vocab: run/loop/vocab.txt
share_vocab: true

batch_type: tokens
batch_size: 512
num_workers: 1
