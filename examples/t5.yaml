# The data of t5.py. The tokenizer brings T5's own ids, so there is no vocabulary to build.
data:
  train: {path_src: onthefly/starter/train.en, path_tgt: onthefly/starter/train.toy}
  valid: {path_src: onthefly/starter/valid.en, path_tgt: onthefly/starter/valid.toy}

transforms: [prefix, huggingface, suffix, filtertoolong]
src_prefix: "translate English to Toy:"   # before the tokenizer, as T5 reads its task as text
src_suffix: </s>                          # T5's sources end with it; a target always does
src_subword_model: google-t5/t5-small     # also the model that t5.py loads
share_vocab: true
src_subword_nbest: -1                     # a new segmentation of the source in each epoch
src_subword_alpha: 0.5

batch_type: tokens
batch_size: 512
num_workers: 1
