"""Tiny random models, and the device as a script would spell it."""

import torch
import transformers
from tarry._core import stand_in

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

DEVICE = "cuda" if stand_in.is_on else "tarry"
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k"]]
SIZES = {"vocab_size": 64, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def bert(dropout=0.0, kind=transformers.BertForSequenceClassification, **options):
    torch.manual_seed(0)
    dropouts = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    return kind(transformers.BertConfig(initializer_range=0.3, **dropouts, **SIZES, **options))


def llama(**options):
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(initializer_range=0.3, **SIZES, **options))


def tokenizer():
    return transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)})


def is_on_tarry(model):
    return all(parameter.is_tarry for parameter in model.parameters())


def assert_close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, check_device=False)
