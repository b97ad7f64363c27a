"""Starts `transformers serve` on a model whose weights Tierline serves."""

import argparse
import sys
from typing import Any, ClassVar

import transformers
from transformers.cli.serving import model_manager
from transformers.cli.transformers import app

import tierline
from tierline.hf import files

_OPTIONS = ("ram", "vram", "kv-ram", "kv-folder", "threads", "activations", "table", "plan")


class Loader(model_manager.ModelLoader):
    """The server pickles its loader into the model's own process, with these settings."""

    chosen: ClassVar[dict[str, Any]] = {}

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings = dict(self.chosen)

    def load_config(self, model_id: str) -> Any:
        return self.settings["configs"]

    def load_processor(self, model_id: str) -> Any:
        return transformers.AutoTokenizer.from_pretrained(self.settings["tokenizer"])

    def _load_model(self, model_id: str, *_: Any, **__: Any) -> Any:
        return tierline.from_pretrained(self.settings["path"], **self.settings["options"])


def main() -> None:
    words = sys.argv[1:]
    dashes = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Options after -- go to transformers serve."
    )
    parser.add_argument("model", help="a checkpoint folder, a GGUF, or a Hugging Face name")
    parser.add_argument("--gguf-file", help="the GGUF within a Hugging Face repository")
    parser.add_argument("--tokenizer", help="a folder or name to take it from (default: the model)")
    for option in _OPTIONS:
        parser.add_argument(f"--{option}", help="as in tierline.h")
    options = vars(parser.parse_args(words[:dashes]))
    name, gguf_file, tokenizer = (options.pop(key) for key in ("model", "gguf_file", "tokenizer"))
    if "--continuous-batching" in words[dashes:]:
        parser.error("continuous batching has a cache and attention of its own; leave it out")
    try:
        path = files.locate(name, gguf_file)
        if tokenizer is None and path.suffix == ".gguf":
            parser.error("a GGUF needs --tokenizer, such as the checkpoint that it was made from")
        configs = files.peek_configs(path, options["table"])
    except (tierline.Error, OSError, ValueError) as error:
        sys.exit(f"tierline: {error}")
    Loader.chosen = {
        "path": path,
        "configs": configs,
        "tokenizer": tokenizer or name,
        "options": options,
    }
    model_manager.ModelLoader = Loader  # type: ignore[misc, assignment]
    app(["serve", name, "--device", "cpu", *words[dashes + 1 :]])


if __name__ == "__main__":
    main()
