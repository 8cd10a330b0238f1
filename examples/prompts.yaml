# A decoder-only model that translates. Each pair is one text, a prompt with the source and then the target, and only
# the target is learned. Translation writes the same prompt.
#
#   onthefly build_vocab -config examples/prompts.yaml
#   onthefly train -config examples/prompts.yaml
#   onthefly translate -model run/prompts/model_step_600.pt -src onthefly/starter/test.en -output run/prompts/test.toy

variables:                        # change any of them with -set NAME=VALUE
  train: onthefly/starter/train
  valid: onthefly/starter/valid
  run: run/prompts

data:
  train: {path_src: "${train}.en", path_tgt: "${train}.toy", src_lang: English, tgt_lang: Toy}
  valid: {path_src: "${valid}.en", path_tgt: "${valid}.toy", src_lang: English, tgt_lang: Toy}

model_task: lm
transforms: [prompt, sentencepiece]
prompt_template: "{src_lang}: {src}\n{tgt_lang}:\n"
whitespace: keep                  # so that the line breaks are tokens
src_subword_model: ${run}/subwords.model
learn_subwords: true
learn_subwords_options: {byte_fallback: true}
src_vocab: ${run}/vocab.txt

batch_type: tokens
max_relative_positions: -1        # rotary
share_decoder_embeddings: true
dropout: 0
attention_dropout: 0
adam_beta2: 0.95
max_grad_norm: 1
decay_method: linear
save_model: ${run}/model
resume: auto

# Sized for the toy corpus on a CPU. The comments give values for real data.
pack: 128                         # 1024
learn_subwords_size: 380          # 32000
batch_size: 1024                  # 16384, with accum_count: 4
layers: 2                         # 12
hidden_size: 96                   # 768
heads: 4                          # 12
transformer_ff: 256               # 2048
learning_rate: 0.003              # 0.0006
warmup_steps: 150                 # 2000
train_steps: 600                  # 50000
valid_steps: 200                  # 1000
