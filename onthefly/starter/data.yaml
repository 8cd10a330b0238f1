# A starting point that runs as it is: English into a generated toy language.
#
#   onthefly build_vocab -config data.yaml        learn subwords, count tokens
#   onthefly debug_transforms -config data.yaml   see what the transforms do
#   onthefly train -config data.yaml
#   onthefly translate -model run/model_step_600.pt -src onthefly/starter/test.en -output run/test.toy
#
# Paths are relative to the working directory. Any top-level key is also a flag, as in -seed 2.
# `onthefly keys` lists every key, and `onthefly transforms` every transform.

# ---- Corpora: raw text, one example a line, compressed or not ----
data:
  parallel:
    path_src: onthefly/starter/train.en
    path_tgt: onthefly/starter/train.toy
    weight: 5                     # five lines in six come from here
  mono:                           # without path_tgt, a corpus is its own target
    path_src: onthefly/starter/mono.toy
    weight: 1
    transforms: [reorder, bpe, filtertoolong]   # replaces the list below: learn to put words back in order
  valid:                          # this name makes it the validation set, which gets no noise
    path_src: onthefly/starter/valid.en
    path_tgt: onthefly/starter/valid.toy

seed: 1                           # with the config and the data, this decides every batch

# ---- Transforms: applied left to right, anew in each epoch ----
transforms: [bpe, filtertoolong]
src_subword_model: run/subwords.bpe   # with share_vocab, it serves the target too
src_subword_alpha: 0.1            # BPE-dropout on the source
tgt_subword_alpha: 0              # and none on the target
src_seq_length: 64                # filtertoolong drops longer examples
tgt_seq_length: 64

# ---- Vocabulary: written by build_vocab ----
learn_subwords: true              # learn src_subword_model first; remove this if you have a model
learn_subwords_size: 250          # merges; real data wants 8,000 to 32,000
src_vocab: run/vocab.txt
share_vocab: true                 # one vocabulary for both languages
overwrite: false                  # true allows replacing the vocabulary, the subword model and checkpoints

# ---- Batches ----
batch_type: tokens                # rows x padded width stays within batch_size
batch_size: 1024                  # per GPU; real data wants 4,096 or more
accum_count: 1                    # batches per GPU in each update
num_workers: 1                    # producer processes; the batches are the same for any number

# ---- Model: a tiny Transformer. Leave these out for the base model ----
layers: 2                         # in the encoder, and in the decoder
hidden_size: 96                   # the width of the model
heads: 4                          # attention heads
transformer_ff: 256               # the width of the feed-forward layers
share_embeddings: true            # one table for both languages,
share_decoder_embeddings: true    # and for the output
dropout: 0                        # real data wants 0.1 to 0.3
attention_dropout: 0

# ---- Training ----
learning_rate: 0.5                # a factor: the rate rises during the warm-up, then falls
warmup_steps: 150                 # all *_steps keys count updates
train_steps: 600                  # the last update
report_every: 100                 # updates between log lines
valid_steps: 200                  # updates between validations
save_model: run/model             # writes run/model_step_N.pt
save_checkpoint_steps: 200        # and at the end, and on Ctrl-C
resume: auto                      # the same command continues from the newest checkpoint

# ---- GPUs: one process each. Without these keys, training runs on the CPU ----
# world_size: 2
# gpu_ranks: [0, 1]
