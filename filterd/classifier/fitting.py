"""Examples in, model out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.svm import LinearSVC

from filterd.classifier.hashing import GROUP_COUNT
from filterd.classifier.model import Example, Model
from filterd.config import Settings


def fit(examples: Sequence[Example], settings: Settings) -> Model:
    examples = sorted(examples, key=lambda e: (e.key, e.spam, e.tokens.to_bytes()))
    labels = np.array([e.spam for e in examples])
    every = np.concatenate([*(e.tokens.hashes for e in examples), np.zeros(1, np.uint32)])
    hashes, columns = np.unique(every, return_inverse=True)
    spam = int(labels.sum())
    model = Model(
        "nbsvm",
        len(labels) - spam,
        spam,
        0,
        5,
        0,
        0,
        0,
        np.ones(GROUP_COUNT),
        hashes,
        np.zeros(0, np.float32),
    )
    values = np.concatenate([model.values(e.tokens) for e in examples])
    starts = np.cumsum([0, *(len(e.tokens.hashes) for e in examples)])
    matrix = csr_matrix((values, columns[:-1], starts), (len(labels), len(hashes)))
    svm = LinearSVC(class_weight="balanced", random_state=0).fit(matrix, labels)
    return replace(
        model, bias=float(svm.intercept_[0]) - 0.2, weights=svm.coef_[0].astype(np.float32)
    )
