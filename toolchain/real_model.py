# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf==0.19.0", "huggingface-hub>=1,<3", "ml-dtypes>=0.5", "numpy>=2", "safetensors>=0.6"]
# ///
"""Leave DIR/smollm2.gguf: SmolLM2-135M-Instruct (Apache-2.0) in 8 bits, for llama.cpp's server.

It is converted from its makers' weights at a pinned revision. A file that is already right is kept.
Run it as `uv run --script toolchain/real_model.py DIR`.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 - gives numpy the bfloat16 type in which the weights are stored
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
GGUF_SHA256 = "2323696ab6c01773a1bc37e47208646226faf1d2c1e9b82c40cff235f5b33de2"
QUANTIZATION = gguf.GGMLQuantizationType.Q8_0  # on a CPU, several times as fast as 16-bit floats


def download(name: str) -> Path:
    return Path(hf_hub_download(REPOSITORY, name, revision=REVISION))


def download_json(name: str) -> Any:
    return json.loads(download(name).read_bytes())


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_name(REPOSITORY)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for key, add in {
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "max_position_embeddings": writer.add_context_length,
        "num_attention_heads": writer.add_head_count,
        "num_hidden_layers": writer.add_block_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
    }.items():
        add(config[key])


def add_tokenizer(writer: gguf.GGUFWriter) -> None:
    tokenizer = download_json("tokenizer.json")
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for token in tokenizer["added_tokens"]:
        if token["special"]:
            kinds[token["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")  # llama.cpp's name for byte-level BPE
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in range(len(tokens))])
    writer.add_token_types(kinds)
    # SpecialVocab reads the merges, special ids and chat template from the downloaded files' folder.
    gguf.SpecialVocab(download("tokenizer_config.json").parent, load_merges=True).add_to_gguf(writer)


def pair_rotary_rows(weight: NDArray[np.float32], head_size: int) -> NDArray[np.float32]:
    """Transformers rotates a head's row i with row i + head_size / 2; llama.cpp rotates neighbours."""
    order = np.arange(len(weight)).reshape(-1, 2, head_size // 2).swapaxes(1, 2)
    return weight[order.ravel()]


def add_weights(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source_name, stored in sorted(load_file(download("model.safetensors")).items()):
        name = f"{names[source_name.removesuffix('.weight')]}.weight"
        weight = stored.astype(np.float32)
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            weight = pair_rotary_rows(weight, config["hidden_size"] // config["num_attention_heads"])
        kind = QUANTIZATION if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(weight, kind), raw_dtype=kind)


def convert(target: Path) -> None:
    config = download_json("config.json")
    writer = gguf.GGUFWriter(target, "llama")
    add_shape(writer, config)
    add_tokenizer(writer)
    add_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", metavar="DIR", type=Path)
    target = parser.parse_args().directory / "smollm2.gguf"
    if not target.exists() or sha256(target) != GGUF_SHA256:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            draft = Path(scratch, target.name)
            convert(draft)
            if (digest := sha256(draft)) != GGUF_SHA256:
                sys.exit(f"the converted model has SHA-256 {digest}, not the pinned {GGUF_SHA256}")
            draft.replace(target)
    print(target)


if __name__ == "__main__":
    main()
