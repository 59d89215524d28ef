"""Small random checkpoints of transformers' classes."""

import shutil

import torch
import transformers


def save_tiny(folder, kind, normalises=True, **keys):
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"conv_dim": [8] * 7, "num_conv_pos_embedding_groups": 2, "initializer_range": 0.3}
    torch.manual_seed(0)
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes | keys)).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=normalises).save_pretrained(folder)
    return str(folder)


def save_half_qwen(tiny_qwen, folder):
    """In bfloat16, with shared key heads."""
    config = transformers.AutoConfig.from_pretrained(tiny_qwen)
    config.text_config.hidden_size, config.text_config.num_attention_heads = 64, 4
    torch.manual_seed(0)
    transformers.Qwen2AudioForConditionalGeneration(config).bfloat16().save_pretrained(folder)
    shutil.copy(tiny_qwen / "preprocessor_config.json", folder)
    return str(folder)
