# Fine-tuning the model of documents.yaml on conversations. The tokenizer's own template writes each row, and only the
# assistant's turns are learned. In translation, each line is a user's message.
#
#   onthefly train -config examples/documents.yaml
#   onthefly debug_transforms -config examples/chats.yaml
#   onthefly train -config examples/chats.yaml -train_from run/documents/model_step_600.pt
#   onthefly translate -model run/chats/model_step_600.pt -src onthefly/starter/test.en -output run/chats/replies.txt

variables:                        # change any of them with -set NAME=VALUE
  train: examples/chats.jsonl
  tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct   # the one that the model was pretrained with
  run: run/chats

data:
  train: {path_jsonl: "${train}", messages_field: messages}

model_task: lm
transforms: [chat, huggingface]
src_subword_model: ${tokenizer}

batch_type: tokens
reset_optim: all                  # the weights alone, with a new optimizer and a new stream
label_smoothing: 0
max_grad_norm: 1
decay_method: linear
save_model: ${run}/model
resume: auto

# Sized for the toy chats on a CPU. The comments give values for real data.
pack: 128                         # 4096: a longer conversation is dropped and counted, unless pack_mode is split
batch_size: 256                   # 16384
learning_rate: 0.003              # 0.00002
warmup_steps: 50                  # 100
train_steps: 600                  # 0, with epochs: 2
