# The data of skipgram.py. Both transforms are plain functions, and their keyword parameters are options.
data:
  text: {path_src: onthefly/starter/train.en}

transforms:
  # word2vec's threshold (0.001 to 0.00001) times the count of all words in the vocabulary file
  - examples/skipgram_transforms.py:subsample: {frequent: 500}
  - examples/skipgram_transforms.py:contexts: {window: 5}
src_vocab: run/skipgram/vocab.txt
share_vocab: true
src_vocab_size: 0
src_words_min_frequency: 5

batch_size: 256                   # words, each with its context
bucket_size: 2048                 # lines; small, because each becomes many examples
num_workers: 1
