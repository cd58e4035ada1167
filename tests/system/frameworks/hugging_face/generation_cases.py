"""`generate` records a step while the one before it runs, and gives what it gives on the CPU."""

import copy

import tarry
import torch
import transformers
from hf_models import DEVICE, assert_close, llama

_IDS = torch.arange(3, 13).view(2, 5)
_MASK = torch.arange(5) >= torch.tensor([[0], [2]])


class _Streamer:
    def __init__(self):
        self.tokens = []

    def put(self, tokens):
        assert tokens.is_cpu
        self.tokens.append(tokens.tolist())

    def end(self):
        self.tokens.append("end")


def _models():
    model = llama(num_key_value_heads=1).eval()
    return model, copy.deepcopy(model).to(DEVICE)


def _generate(model, ids, **options):
    return model.generate(ids.to(model.device), **{"max_new_tokens": 5, "pad_token_id": 0} | options)


def stops_where_the_cpu_does(directory):
    models = _models()
    for last in _generate(models[0], _IDS[:1])[0, [5, 7, 8, 9]].tolist():
        results = []
        for model in models:
            options = {"streamer": _Streamer(), "return_dict_in_generate": True, "output_logits": True}
            output = _generate(model, _IDS[:1], eos_token_id=last, **options)
            cache = output.cache.layers[0]
            results.append((options["streamer"].tokens, (output.sequences, output.logits, cache.keys, cache.values)))
        assert results[0][0] == results[1][0]
        assert_close(results[1][1], results[0][1])


def returned_static_cache_holds_no_further_step(directory):
    models = _models()
    last = _generate(models[0], _IDS[:1])[0, 6].item()
    options = {"eos_token_id": last, "cache_implementation": "static", "return_dict_in_generate": True}
    expected, actual = (_generate(model, _IDS[:1], **options).cache.layers[0].keys for model in models)
    assert_close(actual, expected)


def beams_stop_where_the_cpu_does(directory):
    models = _models()
    options = {"num_beams": 2, "num_return_sequences": 2, "eos_token_id": list(range(1, 30)), "max_new_tokens": 8}
    for more in ({"early_stopping": True}, {"length_penalty": 0.0}, {"max_new_tokens": 2}):
        expected, actual = (_generate(model, _IDS, **options | more) for model in models)
        assert expected.shape[1] < 12
        assert_close(actual, expected)


def launches_one_graph_a_token_despite_padding(directory):
    model, there = _models()
    executions = []
    for count in (2, 5):
        options = {"min_new_tokens": count, "max_new_tokens": count}
        tarry.sync()
        tarry.reset_metrics()
        actual = _generate(there, _IDS, attention_mask=_MASK.to(DEVICE), **options)
        executions.append(tarry.metrics()["executions"])
        assert_close(actual, _generate(model, _IDS, attention_mask=_MASK, **options))
    assert executions[1] - executions[0] == 3


def callbacks_see_no_further_step(directory):
    model, there = _models()
    first = _generate(model, _IDS[:1])[0, 5].item()
    calls = []

    class Processor(transformers.LogitsProcessor):
        def __call__(self, input_ids, scores):
            calls.append("processor")
            return scores

    def allowed(row, ids):
        calls.append("prefix")
        return [first]

    _generate(there, _IDS[:1], eos_token_id=first, logits_processor=[Processor()])
    _generate(there, _IDS[:1], eos_token_id=first, prefix_allowed_tokens_fn=allowed)
    there.lm_head.register_forward_hook(lambda *_: calls.append("hook"))
    _generate(there, _IDS[:1], eos_token_id=first)
    assert calls == ["processor", "prefix", "hook"]
