"""The examples of a fit, with what is known of each besides its words: fold, kind and sender."""

from itertools import compress

import numpy as np

from filterd.classifier.established import FREE_MAIL
from filterd.classifier.estimate import WELL_KNOWN
from filterd.classifier.folds import FOLDS, assign_folds, by_sender, families
from filterd.classifier.kinds import Kind, traits_of
from filterd.classifier.model import Example
from filterd.classifier.reputation import site_senders, with_labels
from filterd.classifier.senders import Senders
from filterd.classifier.table import Floats, Mask
from filterd.classifier.thresholds import Reading
from filterd.config import Settings


class TrainingSet:
    def __init__(self, examples: list[Example], spam: Mask, settings: Settings) -> None:
        self.examples, self.spam = examples, spam
        self.family = families(examples)
        self.folds = assign_folds(by_sender(examples, self.family, spam), spam)
        self._traits = [traits_of(example.tokens) for example in examples]
        self.kinds = np.array([traits.kind for traits in self._traits], np.intp)
        self._site = site_senders(examples, settings)
        self._labels = [
            (self._site.evidence(example.tokens, traits), example.spam)
            for example, traits in zip(examples, self._traits, strict=True)
        ]

    def senders(self, believed: Mask) -> Senders:
        return with_labels(self._site, compress(self._labels, believed))

    def ham_senders(self, believed: Mask) -> list[int]:
        """For each kind. A firm is one sender, however many addresses it writes from."""
        seen: list[set[int]] = [set() for _ in Kind]
        for number in np.flatnonzero(believed & ~self.spam).tolist():
            kind, domain = self.kinds[number], self._labels[number][0][2]
            is_person = kind == Kind.POST or not domain or domain in FREE_MAIL
            sender = self.examples[number].sender or int(self.family[number])
            seen[kind].add(sender if is_person else domain)
        return list(map(len, seen))

    def signed_ham_of_unknown_kinds(self) -> Mask:
        """The first few newsletters score as spam does, and that is no reason to doubt them."""
        unknown = np.array(self.ham_senders(~self.spam)) < WELL_KNOWN
        found, senders = ~self.spam & unknown[self.kinds], self.senders(self.spam)
        for number in np.flatnonzero(found).tolist():
            found[number] = senders.standing(self.examples[number].tokens).is_signed
        return found

    def readings(self, parts: Floats, believed: Mask) -> list[Reading]:
        """Of every example, with its sender's standing as the other folds give it."""
        found: dict[int, Reading] = {}
        for held in (self.folds == fold for fold in range(FOLDS)):
            some = self.readings_of(held, parts, believed & ~held)
            found.update(zip(np.flatnonzero(held).tolist(), some, strict=True))
        return [found[number] for number in range(len(found))]

    def readings_of(self, held: Mask, parts: Floats, learned: Mask) -> list[Reading]:
        senders = self.senders(learned)
        return [
            Reading(body, header, traits, senders.standing(example.tokens, traits))
            for example, traits, (body, header) in compress(
                zip(self.examples, self._traits, parts.tolist(), strict=True), held
            )
        ]
