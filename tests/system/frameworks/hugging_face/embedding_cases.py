"""sentence-transformers."""

import torch
import transformers
from hf_models import assert_close, bert, is_on_tarry, tokenizer
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import losses

_TEXTS = ["a b c", "d e", "f", "g h i j"]


def _save(model, directory):
    model.save_pretrained(directory)
    tokenizer().save_pretrained(directory)
    return str(directory)


def encodes(directory):
    path = _save(bert(kind=transformers.BertModel), directory)
    model, on_cpu = SentenceTransformer(path), SentenceTransformer(path, device="cpu")
    assert is_on_tarry(model) and not is_on_tarry(on_cpu)
    assert_close(model.encode(_TEXTS), on_cpu.encode(_TEXTS))
    there, here = (each.encode(_TEXTS, convert_to_tensor=True) for each in (model, on_cpu))
    assert_close(model.similarity(there, there), on_cpu.similarity(here, here))


def ranks_pairs(directory):
    path = _save(bert(num_labels=1), directory)
    model, pairs = CrossEncoder(path), list(zip(_TEXTS, reversed(_TEXTS), strict=True))
    assert is_on_tarry(model)
    assert_close(model.predict(pairs), CrossEncoder(path, device="cpu").predict(pairs))


def cached_loss_replays_dropout(directory):
    model = SentenceTransformer(_save(bert(0.5, transformers.BertModel), directory)).train()
    outputs = []
    model[0].auto_model.encoder.register_forward_hook(lambda _module, _inputs, out: outputs.append(out[0].detach()))
    features = [model.preprocess(texts).to(model.device) for texts in (_TEXTS, _TEXTS)]
    losses.CachedMultipleNegativesRankingLoss(model, mini_batch_size=4)(features, None).backward()
    assert not torch.allclose(outputs[0], outputs[1])
    assert_close(outputs[2:], outputs[:2])
