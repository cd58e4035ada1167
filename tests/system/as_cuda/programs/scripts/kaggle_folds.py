"""A competition notebook: seeds everything, trains a model on each fold with mixup, and frees the GPU in between."""

import copy
import gc
import os
import random

import numpy as np
import torch
from torch import nn

os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"


class CFG:
    seed = np.arange(40, 45)[2]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def seed_everything(seed):
    random.seed(int(seed))
    np.random.seed(seed)
    torch.manual_seed(seed)
    torch.cuda.manual_seed(seed)
    torch.backends.cudnn.benchmark = False


seed_everything(CFG.seed)
table = np.random.randn(24, 5)
labels = (table[:, 0] > 0).astype(int)
out_of_fold, held = np.zeros(24), []

for valid in np.split(np.arange(24), 3):
    train = np.setdiff1d(np.arange(24), valid)
    model = nn.Sequential(nn.BatchNorm1d(5), nn.utils.weight_norm(nn.Linear(5, 4)), nn.PReLU(), nn.Linear(4, 1))
    model.to(CFG.device)
    optimizer = torch.optim.SGD(model.parameters(), 0.3, weight_decay=1e-3)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
    criterion = nn.BCEWithLogitsLoss(pos_weight=torch.tensor(2.0))
    best_loss = np.inf
    for _ in range(2):
        x = torch.tensor(table[train], dtype=torch.float).to(CFG.device)
        y = torch.from_numpy(labels[train]).to(CFG.device, dtype=torch.float32)
        share, order = np.random.beta(1, 1), torch.randperm(len(x))
        loss = criterion(model(share * x + (1 - share) * x[order]).squeeze(), share * y + (1 - share) * y[order])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step(loss.detach())
        if loss < best_loss:
            best_loss, best = loss.item(), copy.deepcopy(model.state_dict())
    model.load_state_dict(best)
    with torch.inference_mode():
        predictions = model.eval()(torch.FloatTensor(table[valid]).to(CFG.device)).sigmoid()
    out_of_fold[valid] = predictions.to("cpu").numpy().ravel()
    del model, optimizer, scheduler, best, loss, x, y, predictions
    gc.collect()
    torch.cuda.empty_cache()
    held.append(torch.cuda.memory_allocated())

assert held[2] <= held[1], held
result = out_of_fold
