"""A word-level language model that carries its hidden state between batches, and a tagger of packed sentences."""

import io
import math

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(1111)
WORDS, WIDTH, SPAN = 13, 8, 3

model = nn.ModuleDict(
    {"embed": nn.Embedding(WORDS, WIDTH), "rnn": nn.LSTM(WIDTH, WIDTH), "out": nn.Linear(WIDTH, WORDS)}
)
model.out.weight = model.embed.weight
model.to(device)
corpus = (torch.arange(28) * 5 % WORDS).view(4, -1).t().contiguous().to(device)

weight = next(model.parameters()).data
hidden = (weight.new(1, 4, WIDTH).zero_(), weight.new_zeros(1, 4, WIDTH))
total = 0.0
for start in range(0, len(corpus) - 1, SPAN):
    model.zero_grad()
    output, hidden = model.rnn(model.embed(corpus[start : start + SPAN]), tuple(h.detach() for h in hidden))
    loss = nn.CrossEntropyLoss()(model.out(output).view(-1, WORDS), corpus[start + 1 : start + 1 + SPAN].view(-1))
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.25)
    for p in model.parameters():
        p.data.add_(p.grad, alpha=-2.0)
    total += loss.item()

torch.save(model, file := io.BytesIO())
file.seek(0)
model = torch.load(file, weights_only=False)
model.rnn.flatten_parameters()
assert model.out.weight is model.embed.weight

sentences = [torch.tensor(words) for words in ([1, 2], [3, 4, 5], [6])]
lengths = torch.tensor([len(sentence) for sentence in sentences], device=device)
with torch.no_grad():
    embedded = model.embed(pad_sequence(sentences).to(device))
    packed, (last, _) = model.rnn(pack_padded_sequence(embedded, lengths.cpu(), enforce_sorted=False))
    states, _ = pad_packed_sequence(packed)
    assert torch.allclose(states[lengths - 1, range(3)], last[0])

result = [math.exp(total / 2), model.out(states).cpu()]
