"""The Trainer, compared with its own run on the CPU."""

import hf_models
import tarry
import torch
import transformers
from hf_models import assert_close, bert, is_on_tarry
from transformers import Trainer, TrainingArguments

_DATA = [{"input_ids": torch.arange(9) + i, "labels": i % 2} for i in range(32)]


def _trainer(directory, model=None, callbacks=None, **options):
    options = {"max_steps": 4, "logging_steps": 1, "learning_rate": 1e-2, "save_strategy": "no"} | options
    arguments = TrainingArguments(directory, report_to="none", disable_tqdm=True, **options)
    trainer = Trainer(model or bert(), arguments, train_dataset=_DATA, eval_dataset=_DATA[:16], callbacks=callbacks)
    assert is_on_tarry(trainer.model) != arguments.use_cpu
    return trainer


def _history(trainer, resume=None):
    trainer.train(resume)
    return [[entry["loss"], entry["grad_norm"]] for entry in trainer.state.log_history if "loss" in entry]


def _assert_as_on_cpu(directory, tolerance=1e-3, **options):
    expected = _history(_trainer(directory, use_cpu=True, **options))
    assert_close(_history(_trainer(directory, **options)), expected, tolerance)


def accumulates_clips_and_checkpoints(directory):
    _assert_as_on_cpu(directory, gradient_accumulation_steps=2, gradient_checkpointing=True, max_grad_norm=0.1)


def optimizers(directory):
    for name in ("adamw_torch", "adafactor", "sgd", "adagrad", "rmsprop"):
        _assert_as_on_cpu(directory, 1e-2, optim=name, learning_rate=1e-3)


def _assert_resumes(directory, dtype, **options):
    options |= {"save_strategy": "steps", "save_steps": 2}
    model, dtypes = bert(0.3), set()
    model.classifier.register_forward_hook(lambda _module, _inputs, output: dtypes.add(output.dtype))
    straight = _history(_trainer(directory, model, **options))
    assert dtypes == {dtype}
    resumed = _history(_trainer(directory, bert(0.3), **options), str(directory / "checkpoint-2"))
    torch.testing.assert_close(resumed, straight, rtol=1e-4, atol=1e-4, equal_nan=True)


def resumes_in_bfloat16(directory):
    _assert_resumes(directory, torch.bfloat16, bf16=True)


def resumes_in_float16(directory):
    _assert_resumes(directory, torch.float16, fp16=True)


def checkpointing_replays_dropout(directory):
    plain = _history(_trainer(directory, bert(0.3)))
    assert_close(_history(_trainer(directory, bert(0.3), gradient_checkpointing=True)), plain, 1e-3)


def compiled_with_tf32(directory):
    expected = _history(_trainer(directory, use_cpu=True))
    try:
        assert_close(_history(_trainer(directory, torch_compile=True, tf32=True)), expected, 2e-2)
    finally:
        torch.backends.fp32_precision = "none"


def evaluates_and_keeps_the_best(directory):
    def run(**options):
        steps = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 2}
        trainer = _trainer(directory, load_best_model_at_end=True, **steps, **options)
        trainer.train()
        assert_close(trainer.evaluate()["eval_loss"], trainer.state.best_metric)
        return trainer.predict(_DATA[:11]).predictions

    assert_close(run(), run(use_cpu=True), 1e-3)


def reports_memory(directory):
    trainer = _trainer(directory, skip_memory_metrics=False, max_steps=2)
    metrics = trainer.train().metrics
    # The parameters and Adam's two moments, on the fullest device. Several devices place an upload at its first use.
    least = 3 * 4 * trainer.model.num_parameters() / len(tarry.devices())
    assert metrics["init_mem_gpu_alloc_delta"] + metrics["train_mem_gpu_alloc_delta"] >= least
    assert metrics["train_mem_gpu_peaked_delta"] > 0
    assert "eval_mem_gpu_peaked_delta" in trainer.evaluate()


def compiles_no_more_once_steady(directory):
    compiled, executions = [], []

    class Counter(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            compiled.append(tarry.metrics()["graphs_compiled"])
            executions.append(tarry.metrics()["executions"])

    _trainer(directory, bert(0.1), [Counter()], max_steps=24, logging_steps=100, warmup_steps=12).train()
    assert compiled[7] == compiled[-1] <= 16, compiled
    assert executions[-1] - executions[-9] <= 8 * 4, executions


def sequence_to_sequence(directory):
    def run(**options):
        torch.manual_seed(0)
        sizes = {"vocab_size": 64, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
        config = transformers.T5Config(dropout_rate=0.0, decoder_start_token_id=0, **sizes)
        options |= {"max_steps": 2, "predict_with_generate": True, "generation_max_length": 5, "report_to": "none"}
        data = [{"input_ids": [2 + i, 3, 4][: 2 + i % 2], "labels": [5 + i, 1]} for i in range(8)]
        trainer = transformers.Seq2SeqTrainer(
            transformers.T5ForConditionalGeneration(config),
            transformers.Seq2SeqTrainingArguments(directory, label_smoothing_factor=0.1, **options),
            transformers.DataCollatorForSeq2Seq(hf_models.tokenizer()),
            data,
        )
        trainer.data_collator.model = trainer.model
        return trainer.train().training_loss, trainer.predict(data).predictions

    assert_close(run(), run(use_cpu=True), 1e-3)
