# The files in this folder were made from this config, with build_vocab and train. Never change or remake them.
data:
  pairs: {path_src: text.en, path_tgt: text.toy, weight: [3, 1], src_prefix: <2toy>}
  mono: {path_src: text.toy, transforms: [reorder, bpe, tokendrop]}
  valid: {path_src: text.en, path_tgt: text.toy, max_lines: 8, src_prefix: <2toy>}
schedule: [303]
transforms: [prefix, bpe]
learn_subwords: true
learn_subwords_size: 120
src_subword_model: merges.bpe
src_subword_alpha: 0.1
src_vocab: vocab.txt
share_vocab: true
batch_type: tokens
batch_size: 256
bucket_size: 100
num_workers: 0
layers: 1
hidden_size: 16
heads: 2
transformer_ff: 16
share_embeddings: true
share_decoder_embeddings: true
dropout: 0
attention_dropout: 0
warmup_steps: 50
train_steps: 300
valid_steps: 300
