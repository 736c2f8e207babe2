import numpy as np


def reference_epoch(factors, likes, rivals, rate, ridge):
    """The steps of the FPMC paper, with item biases. With no previous item it is BPR."""
    users, last, targets, bias = factors
    for (user, previous, item), rival in zip(likes, rivals, strict=True):
        if rival < 0:
            continue
        context = np.r_[users[user], last[previous]] if previous >= 0 else users[user].copy()
        used, split = slice(len(context)), users.shape[1]
        gap = targets[item, used] - targets[rival, used]
        error = 1 / (1 + np.exp(context @ gap + bias[item] - bias[rival]))
        for row, sign in (item, 1), (rival, -1):
            targets[row, used] += rate * (sign * error * context - ridge * targets[row, used])
            bias[row] += rate * (sign * error - ridge * bias[row])
        context += rate * (error * gap - ridge * context)
        users[user] = context[:split]
        if previous >= 0:
            last[previous] = context[split:]
