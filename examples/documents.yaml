# Pretraining on documents exactly as they are, with their line breaks and indentation. The tokenizer brings its own
# ids, so there is no vocabulary to build. It is downloaded from Hugging Face, and needs the extra "huggingface".
#
#   onthefly train -config examples/documents.yaml

variables:                        # change any of them with -set NAME=VALUE
  train: examples/*.py            # each file is a document; for JSON lines, use path_jsonl and src_field: text
  valid: examples/README.md
  tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
  run: run/documents

data:
  train: {path_txt: "${train}", txt_block_size: 0}
  valid: {path_txt: "${valid}", txt_block_size: 0}

model_task: lm
transforms: [huggingface]
src_subword_model: ${tokenizer}
src_subword_alpha: 0.05           # BPE-dropout, for text that is seen many times; otherwise leave it out
decoder_start_token: ''           # only the end token parts the documents
pack_mode: concat                 # end to end, so rows are full and no token is lost

batch_type: tokens
max_relative_positions: -1        # rotary
layer_norm: rms
pos_ffn_activation_fn: silu
share_decoder_embeddings: true
dropout: 0
attention_dropout: 0
label_smoothing: 0
adam_beta2: 0.95
max_grad_norm: 1
decay_method: linear
save_model: ${run}/model
resume: auto

# Sized for a few files on a CPU. The comments give values for real data.
pack: 128                         # 2048: the length of a row
batch_size: 256                   # 16384, with accum_count: 8
layers: 2                         # 12
hidden_size: 32                   # 768
heads: 2                          # 12
transformer_ff: 128               # 2048
learning_rate: 0.01               # 0.0006
warmup_steps: 100                 # 2000
train_steps: 600                  # 50000
valid_steps: 200                  # 1000
