"""Two ranks train as one process does on their joint batches, with Accelerate and with the Trainer."""

import sys

import accelerate
import tarry
import torch
import torch.nn.functional as F
from hf_models import assert_close, bert, is_on_tarry
from transformers import Trainer, TrainingArguments

DATA = [{"input_ids": torch.arange(9) + i, "labels": i % 2} for i in range(16)]


def train_alone():
    model = bert()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in torch.utils.data.DataLoader(DATA, 16):
        model(**batch).loss.backward()
        optimizer.step()
    return model


def with_accelerate(expected):
    accelerator = accelerate.Accelerator()
    assert accelerator.num_processes == 2
    model = bert()
    loaders = torch.utils.data.DataLoader(DATA, 8), torch.utils.data.DataLoader(DATA[:11], 4)
    model, optimizer, *loaders = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), *loaders)
    assert is_on_tarry(model)
    for batch in loaders[0]:
        accelerator.backward(F.cross_entropy(model(batch["input_ids"]).logits, batch["labels"]))
        optimizer.step()
    accelerator.wait_for_everyone()
    assert_close(accelerator.unwrap_model(model).state_dict(), expected.state_dict())
    firsts = [accelerator.gather_for_metrics(batch["input_ids"][:, 0]) for batch in loaders[1]]
    assert torch.cat(firsts).tolist() == list(range(11))
    assert accelerate.utils.gather_object([accelerator.process_index]) == [0, 1]


def with_trainer(expected, directory):
    def make(model, **options):
        arguments = TrainingArguments(directory, optim="sgd", learning_rate=0.1, max_grad_norm=0, **options)
        return Trainer(model, arguments, train_dataset=DATA)

    trainer = make(bert(), max_steps=1, average_tokens_across_devices=False)
    trainer.train()
    assert is_on_tarry(trainer.model)
    assert_close(trainer.model.state_dict(), expected.state_dict())
    inputs = torch.stack([row["input_ids"] for row in DATA[:11]])
    assert_close(torch.from_numpy(trainer.predict(DATA[:11]).predictions), expected(inputs).logits)

    straight, resumed = (make(bert(0.3), max_steps=3, save_steps=2, bf16=True) for _ in range(2))
    straight.train()
    resumed.train(f"{directory}/checkpoint-2")
    assert_close(resumed.model.state_dict(), straight.model.state_dict(), 1e-3)


if __name__ == "__main__":
    with_accelerate(train_alone())
    with_trainer(train_alone(), sys.argv[1])
    assert not tarry.metrics()["fallbacks"]
    print("agreed")
