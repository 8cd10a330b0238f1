# The data of steered_mix.py. The vocabulary of words is counted at each start.
data:
  english: {path_src: onthefly/starter/train.en}
  toy: {path_src: onthefly/starter/train.toy}

model_task: lm
pack: 64
batch_type: tokens
batch_size: 256
bucket_size: 256   # new weights apply from the next bucket, so small ones react sooner
num_workers: 1
