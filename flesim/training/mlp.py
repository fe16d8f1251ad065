"""The MLP trainer."""

import copy
import math
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.adam import adam

from flesim.training.mlp_graph import fit_encoding, write_graph
from flesim.training.recipes import MlpRecipe
from flesim.training.samples import Samples

SLOPES = {"relu": 0.0, "leaky_relu": 0.1}


class MlpLearner:
    def __init__(self, recipe: MlpRecipe, training: Samples, validation: Samples, seed: int, threads: int) -> None:
        torch.set_num_threads(threads)
        self._recipe, self._training = recipe, training
        self._slope = SLOPES[recipe.activation]
        self._encoding = fit_encoding(recipe, training)
        self._inputs = torch.from_numpy(self._encoding.apply(training.matrix()))
        self._validation = torch.from_numpy(self._encoding.apply(validation.matrix()))
        self._labels = torch.from_numpy(training.labels.astype(np.int64))
        self._weights = torch.from_numpy(training.unit_weights())
        nuisance = np.full(len(training), -1) if training.nuisance is None else training.nuisance
        self._bins = torch.from_numpy(nuisance.astype(np.int64) + 1)
        self._generator = torch.Generator().manual_seed(seed)

        self._parameters: list[Tensor] = []
        for inputs, outputs in pairwise((self._inputs.shape[1], *recipe.hidden, len(training.classes))):
            weights = nn.init.xavier_uniform_(torch.empty(outputs, inputs), generator=self._generator)
            self._parameters += [weights.requires_grad_(), torch.zeros(outputs, requires_grad=True)]
        self._moments = [[torch.zeros_like(parameter) for parameter in self._parameters] for _ in range(2)]
        self._counters = [torch.zeros(()) for _ in self._parameters]
        self._updates = 0
        self._best = self._parameters

    def step(self) -> tuple[float, float]:
        """One epoch. Gives its running loss and accuracy."""
        order = torch.randperm(len(self._labels), generator=self._generator)
        shuffled = [tensor[order] for tensor in (self._inputs, self._labels, self._weights, self._bins)]
        seen = []
        # Adam's moments of dead neurons decay into denormals, which the CPU handles many times slower.
        torch.set_flush_denormal(True)
        try:
            for batch in zip(*(tensor.split(self._recipe.batch_size) for tensor in shuffled), strict=True):
                seen.append(self._update(*batch))
        finally:
            torch.set_flush_denormal(False)
        logits, (_, labels, weights, _) = torch.cat(seen), shuffled
        loss = functional.cross_entropy(logits, labels, reduction="none")
        return float((loss * weights).mean()), float(((logits.argmax(dim=1) == labels) * weights).mean())

    def validate(self) -> NDArray[np.float32]:
        with torch.no_grad():
            logits = torch.cat([self._forward(self._parameters, block) for block in self._validation.split(4096)])
        return logits.softmax(dim=1).numpy()

    def keep(self) -> None:
        self._best = copy.deepcopy(self._parameters)

    def export(self) -> bytes:
        arrays = [parameter.detach().numpy() for parameter in self._best]
        layers = list(zip(arrays[::2], arrays[1::2], strict=True))
        return write_graph(self._training.features, self._training.classes, self._encoding, layers, self._slope)

    def _forward(self, parameters: list[Tensor], values: Tensor) -> Tensor:
        for index in range(0, len(parameters), 2):
            if index:
                values = functional.leaky_relu_(values, self._slope)
            values = functional.linear(values, parameters[index], parameters[index + 1])
        return values

    def _update(self, inputs: Tensor, labels: Tensor, weights: Tensor, bins: Tensor) -> Tensor:
        logits = self._forward(self._parameters, inputs)
        if self._training.weights is None:
            loss = functional.cross_entropy(logits, labels)
        else:
            loss = functional.cross_entropy(logits, labels, reduction="none").dot(weights) / len(labels)
        if self._recipe.decorrelation:
            loss = loss + self._recipe.decorrelation * unevenness(logits.softmax(dim=1)[:, -1], weights, bins)
        gradients = list(torch.autograd.grad(loss, self._parameters))
        # The functional form: at 100 rows a batch, the optimiser class's bookkeeping costs more than the arithmetic.
        with torch.no_grad():
            adam(
                self._parameters,
                gradients,
                self._moments[0],
                self._moments[1],
                [],
                self._counters,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self._learning_rate(),
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )
        self._updates += 1
        return logits.detach()

    def _learning_rate(self) -> float:
        if self._recipe.schedule == "constant":
            return self._recipe.learning_rate
        updates = self._recipe.epochs * math.ceil(len(self._training) / self._recipe.batch_size)
        return self._recipe.learning_rate * (1 + math.cos(math.pi * self._updates / updates)) / 2


def unevenness(scores: Tensor, weights: Tensor, bins: Tensor) -> Tensor:
    """The relative variance of the mean score between bins 1 and up, less what chance alone would give.

    Without that correction a small batch looks uneven whatever the network does, and the penalty would push it
    towards giving every row one score.
    """
    weights = weights * (bins > 0)
    total = weights.sum().clamp(min=1e-9)
    mean = scores.dot(weights) / total
    residuals = weights * (scores - mean)
    empty = torch.zeros(int(bins.max()) + 1)
    excess = empty.index_add(0, bins, residuals) ** 2 - empty.index_add(0, bins, residuals**2)
    return (excess / empty.index_add(0, bins, weights).clamp(min=1e-9)).sum() / total / (mean.detach() ** 2 + 1e-6)
