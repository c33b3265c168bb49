"""Examples in, model out. The result depends on the examples alone, never on their order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from filterd.classifier import calibration
from filterd.classifier.folds import assign_folds, families, splits
from filterd.classifier.model import Example, Model
from filterd.classifier.reputation import fit_senders
from filterd.classifier.svm import SvmFitter
from filterd.classifier.table import Floats, Mask
from filterd.classifier.textbook import fit_textbook
from filterd.classifier.vocabulary import Vocabulary
from filterd.config import Settings

MAX_SVM_TOKENS = 15_000_000  # An SVM fit takes about 50 bytes for each.
MAX_WEIGHTS = 1_000_000
_MOST_LOOKS = 6
_REGULAR = 3
_SLIGHTEST_WEIGHT = 5e-4
_TEXTBOOK_TRIAL = 10_000  # Examples on which a textbook model's errors are estimated.


def fit(examples: Sequence[Example], settings: Settings) -> Model:
    """Needs one example of each class at least."""
    examples = _in_order(examples)
    spam = np.array([example.spam for example in examples], bool)
    if spam.all() or not spam.any():
        raise ValueError("a fit needs both ham and spam")
    fit_kind = _fit_nbsvm if settings.model == "nbsvm" else _fit_textbook
    model = fit_kind(examples, spam, settings, Vocabulary(examples, settings))
    senders = fit_senders(examples, settings)
    return replace(model, ham=int((~spam).sum()), spam=int(spam.sum()), senders=senders)


def _in_order(examples: Sequence[Example]) -> list[Example]:
    """By key, which is a hash, so that the first few of a class are a fair sample of it."""
    if len({example.key for example in examples}) == len(examples):
        return sorted(examples, key=lambda e: e.key)
    return sorted(examples, key=lambda e: (e.key, e.spam, e.weight, e.sender, e.tokens.to_bytes()))


def _fit_textbook(
    examples: list[Example], spam: Mask, settings: Settings, vocabulary: Vocabulary
) -> Model:
    model = fit_textbook(examples, settings, vocabulary)
    sample = _sample(spam, _TEXTBOOK_TRIAL)
    examples, spam = _some(examples, sample), spam[sample]
    margins = _margins(model, examples)
    for rest, held in splits(assign_folds(families(examples), spam), spam, np.ones_like(spam)):
        fold_model = fit_textbook(_some(examples, rest), settings, vocabulary)
        margins[held] = _margins(fold_model, _some(examples, held))
    return _with_errors(model, margins, spam)


def _fit_nbsvm(
    examples: list[Example], spam: Mask, settings: Settings, vocabulary: Vocabulary
) -> Model:
    family = families(examples)
    chosen, scores = _working_set(examples, spam, settings, vocabulary)
    learner = SvmFitter(_some(examples, chosen), vocabulary, settings.smoothing)
    folds = assign_folds(family, spam)[chosen]
    copies = np.bincount(2 * family + spam, minlength=2 * len(spam))
    # Copies of a text share a fold, so only their labels can show that one of them is wrong.
    outvoted = copies[2 * family + ~spam] >= _REGULAR * copies[2 * family + spam]
    outvoted &= min((~outvoted & own).sum() / own.sum() for own in (spam, ~spam)) > 0.5
    is_campaign = spam & ~outvoted & (copies[2 * family + 1] >= _REGULAR)
    borne_out = is_campaign | _from_regular_senders(examples)
    believed = plausible = np.ones_like(spam)
    # Wrong labels blur the scores that reveal them, so look again until the doubts settle.
    for _ in range(_MOST_LOOKS):
        scores[chosen] = _out_of_fold(learner, folds, spam[chosen], believed[chosen])
        before, plausible = plausible, ~(calibration.doubtful(scores, spam, plausible) | outvoted)
        believed = plausible | borne_out
        if believed.all() or (before != plausible).sum() <= (~before).sum() / 8:
            break
    weights, bias, _ = learner.fit(believed[chosen])

    # A text that came a thousand times is one piece of evidence on where the threshold belongs.
    counted = np.zeros_like(spam)
    counted[np.unique(4 * family + 2 * plausible + spam, return_index=True)[1]] = True
    threshold = calibration.threshold(
        scores[counted & plausible & ~spam],
        scores[counted & plausible & spam],
        settings.ham_loss,
        cautious=learner.reads_headers,
    )
    margins, spam = scores[plausible] - threshold, spam[plausible]
    slope, offset = calibration.log_odds(margins, spam, settings.class_prior)
    kept = _weightiest(weights)
    model = Model.of("nbsvm", learner.hashes[kept], weights[kept], bias - threshold)
    doubted = frozenset(example.key for example in _some(examples, ~believed))
    model = replace(model, slope=slope, offset=offset, doubted=doubted)
    return _with_errors(model, margins[counted[plausible]], spam[counted[plausible]])


def _from_regular_senders(examples: list[Example]) -> Mask:
    """Ham whose sender keeps writing and is never junked. Spam seldom keeps an address."""
    sent = Counter((example.sender, example.spam) for example in examples if example.sender)
    return np.array(
        [sent[e.sender, False] >= _REGULAR and not sent[e.sender, True] for e in examples]
    )


def _working_set(
    examples: list[Example], spam: Mask, settings: Settings, vocabulary: Vocabulary
) -> tuple[Mask, Floats]:
    """The examples that the SVMs get, and scores for those that they do not.

    Only examples near the boundary shape an SVM. So when there are too many to hold, a pilot fit
    on a sample picks the hardest of the rest.
    """
    lengths = np.array([len(example.tokens.hashes) for example in examples])
    scores = np.zeros(len(examples))
    if lengths.sum() <= MAX_SVM_TOKENS:
        return np.ones_like(spam), scores
    chosen = _sample(spam, int(MAX_SVM_TOKENS / lengths.mean() / 3))
    pilot = SvmFitter(_some(examples, chosen), vocabulary, settings.smoothing)
    weights, bias, _ = pilot.fit(np.ones(chosen.sum(), bool))
    scores[~chosen] = _margins(
        Model.of("nbsvm", pilot.hashes, weights, bias), _some(examples, ~chosen)
    )
    ease = np.where(spam, scores, -scores)
    order = np.lexsort((ease, ~chosen))
    chosen[order[np.cumsum(lengths[order]) <= MAX_SVM_TOKENS]] = True
    return chosen, scores


def _out_of_fold(learner: SvmFitter, folds: np.ndarray, spam: Mask, believed: Mask) -> Floats:
    scores = np.full(len(spam), np.nan)
    for rest, held in splits(folds, spam, believed):
        scores[held] = learner.fit(rest)[2][held]
    # A fold that holds a whole class cannot be left out.
    if (unscored := np.isnan(scores)).any():
        scores[unscored] = learner.fit(believed)[2][unscored]
    return scores


def _weightiest(weights: Floats) -> Mask:
    sizes = np.abs(weights)
    least = _SLIGHTEST_WEIGHT
    if len(sizes) > MAX_WEIGHTS:
        least = max(least, np.partition(sizes, -MAX_WEIGHTS - 1)[-MAX_WEIGHTS - 1])
    return sizes > least


def _sample(spam: Mask, size: int) -> Mask:
    """Up to half of `size` from each class."""
    return np.where(spam, np.cumsum(spam), np.cumsum(~spam)) <= max(size // 2, 1)


def _some(examples: list[Example], wanted: Mask) -> list[Example]:
    return [examples[number] for number in np.flatnonzero(wanted)]


def _margins(model: Model, examples: list[Example]) -> Floats:
    return np.array([model.margin(example.tokens) for example in examples])


def _with_errors(model: Model, margins: Floats, spam: Mask) -> Model:
    lost, missed = (margins[~spam] >= 0).mean(), (margins[spam] < 0).mean()
    return replace(model, expected_ham_lost=float(lost), expected_spam_missed=float(missed))
