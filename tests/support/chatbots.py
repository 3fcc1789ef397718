"""A tiny Llama that can be talked to: random weights, a real tokenizer and a chat template."""

from support.checkpoints import write_llama

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END = SPECIAL.index("<|im_end|>")
MERGES = "Ġ t,h e,Ġt he,i n,Ġ a,e r,o n,r e,a n,l l,Ġ w,o r,s t"
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def _alphabet():
    """The character that stands for each byte."""
    shown = {*range(33, 127), *range(161, 173), *range(174, 256)}
    others = iter(range(256, 512))
    return [chr(byte if byte in shown else next(others)) for byte in range(256)]


def tokenizer_files(template=TEMPLATE):
    """Of 272 tokens: the special ones, each byte, and a few merges."""
    merges = MERGES.split(",")
    tokens = [*SPECIAL, *_alphabet(), *(pair.replace(" ", "") for pair in merges)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": token, "special": True} | flags for n, token in enumerate(SPECIAL)
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": {x: n for n, x in enumerate(tokens)}, "merges": merges},
    }
    settings = {"bos_token": SPECIAL[1], "eos_token": SPECIAL[END], "chat_template": template}
    return {"tokenizer.json": tokenizer, "tokenizer_config.json": settings}


def write_chatbot(folder, *, template=TEMPLATE, **options):
    """Gives the folder. `options` are those of `write_llama`."""
    options = {"bos_token_id": 1, "eos_token_id": END} | options
    return write_llama(folder, files=tokenizer_files(template), **options)
