"""Who taught a message, and whether that has reached the model that scores."""

from typing import NamedTuple

from filterd.learning.refit import live_site
from filterd.store.connection import Store
from filterd.store.reports import LabelRecord, labels_on_message


class Provenance(NamedTuple):
    label: LabelRecord
    is_live: bool


def provenance(store: Store, key: bytes) -> list[Provenance]:
    site = live_site(store)
    last_fitted = site.header.last_label if site and site.model else 0
    pending = set(store.models.changed_owners())
    return [
        # A user's label is live once it is in their overlay, which comes before the refit.
        Provenance(
            label,
            label.id <= last_fitted
            or bool(last_fitted and label.user and label.user not in pending),
        )
        for label in labels_on_message(store.database, key)
    ]
