"""Writes models with random weights, which no hub here has: tiny_models.py DIR

DIR/lora is an adapter for SmolLM2, and DIR/vision a model that reads an image as 16 tokens.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK = 8
TEMPLATE = (
    "{% for message in messages %}{% for part in message['content'] %}"
    "{{ part['text'] if part['type'] == 'text' else '<image>' }}{% endfor %}{% endfor %}"
)


def write_adapter(folder):
    config, weights = transformers.AutoConfig.from_pretrained(MODEL), {}
    for layer in range(config.num_hidden_layers):
        name = f"base_model.model.model.layers.{layer}.self_attn.q_proj"
        weights[f"{name}.lora_A.weight"] = torch.randn(RANK, config.hidden_size) / 100
        weights[f"{name}.lora_B.weight"] = torch.randn(config.hidden_size, RANK) / 100
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": ["q_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings))


def write_vision_model(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.add_tokens(["<image>"], special_tokens=True)
    size = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2}
    size["num_hidden_layers"] = 2
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=56, patch_size=14, **size),
        text_config=transformers.LlamaConfig(vocab_size=len(tokenizer), **size),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
    )
    transformers.LlavaForConditionalGeneration(config).save_pretrained(folder)
    weights = load_file(file := folder / "model.safetensors")
    # vLLM expects the names that published LLaVA models have.
    renamed = {
        k.replace("vision_tower.", "vision_tower.vision_model."): v.clone()
        for k, v in weights.items()
    }
    save_file(renamed, file)
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 56}, crop_size=56)
    transformers.LlavaProcessor(
        images,
        tokenizer,
        patch_size=14,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)


if __name__ == "__main__":
    torch.manual_seed(0)
    write_adapter(Path(sys.argv[1], "lora"))
    write_vision_model(Path(sys.argv[1], "vision"))
