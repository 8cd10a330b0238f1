# The data of chat_lora.py. The tokenizer brings the model's ids and its chat template.
data:
  train: {path_jsonl: examples/chats.jsonl, messages_field: messages}

model_task: lm
transforms: [chat, huggingface]   # only the assistant's turns are learned
src_subword_model: HuggingFaceTB/SmolLM2-135M-Instruct   # also the model that chat_lora.py loads

pack: 128                         # 2048 for real conversations; longer ones are dropped and counted
batch_type: tokens
batch_size: 256
num_workers: 1
