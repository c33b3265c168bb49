"""From the ledger to current models: the site model, then each owner's overlay on top of it."""

import time
from collections.abc import Sequence

import xxhash

from filterd.classifier.model import Example, Model
from filterd.classifier.overlay import EMPTY, fit_overlay
from filterd.classifier.votes import MINIMUM
from filterd.config import Settings
from filterd.errors import StoreError
from filterd.store.connection import Store
from filterd.store.database import batches
from filterd.store.model_files import ModelHeader, SiteModel
from filterd.store.models import FittedOverlay
from filterd.store.schema import read_meta
from filterd.store.training import overlay_votes, site_votes
from filterd.store.upkeep import tidy_daily


def site_examples(store: Store, settings: Settings) -> list[Example]:
    """What the site model is fitted on."""
    from filterd.classifier import consensus

    with store.database.reading():
        votes = site_votes(store.database)
    return consensus.site_examples(votes, settings)


def live_site(store: Store) -> SiteModel | None:
    """The site model on this machine, or None if there is no sound one."""
    try:
        return store.models.files.site()
    except StoreError:
        return None


def published_site(store: Store) -> SiteModel | None:
    """The live site model, unless it is left over from a lost ledger."""
    return live_site(store) if store.models.has_site_model() else None


def is_behind(store: Store) -> bool:
    """Whether a label has changed since the site model was fitted."""
    site = published_site(store)
    return store.ledger.generation != (site.header.generation if site else 0)


def refit(store: Store, settings: Settings, mend: bool = False) -> None:
    """Bring every model up to the ledger; `mend` also checks each file against the database.

    Those who come while a fit runs wait for it, and fit again only if it left their labels out.
    """
    with store.database.lock("refit"):
        store.models.copy_to_files(everything=mend)
        tidy_daily(store)
        site = live_site(store)
        if is_behind(store) or (site and site.header.recipe != settings.recipe):
            _fit_site(store, settings)
        if site := live_site(store):
            stale = store.models.owners_not_fitted_on(site.header.version)
            refit_overlays(store, [*store.models.changed_owners(), *stale])


def _fit_site(store: Store, settings: Settings) -> None:
    with store.database.reading():
        generation, last_label = store.ledger.generation, read_meta(store.database, "label")
        votes = site_votes(store.database)
    ham, spam = (len({vote.key for vote in votes if vote.spam is kind}) for kind in (False, True))
    arrays = b""
    if min(ham, spam) >= MINIMUM:
        from filterd.classifier import consensus, fitting

        examples = consensus.site_examples(votes, settings)
        del votes
        spam = sum(example.spam for example in examples)
        ham = len(examples) - spam
        if min(ham, spam) >= MINIMUM:
            arrays = fitting.fit(examples, settings).to_bytes()
    if not arrays and store.replaced_a_lost_ledger and (site := live_site(store)) and site.model:
        arrays = site.model.to_bytes()  # The lost ledger's model serves until there is a new one.
    version = xxhash.xxh3_64_hexdigest(arrays)[:12]
    header = ModelHeader(
        version, int(time.time()), generation, last_label, settings.recipe, ham, spam
    )
    store.models.publish_site(header, arrays)


def refit_overlays(store: Store, owners: Sequence[str]) -> None:
    """Quick, and needs no scikit-learn: this is how a correction works within seconds."""
    site = published_site(store)
    if site is None:
        return
    for some in batches(list(dict.fromkeys(owners)), 100):
        fitted = [_fit_overlay(store, site.model, owner) for owner in some]
        store.models.publish_overlays(fitted, site.header.version)


def _fit_overlay(store: Store, model: Model | None, owner: str) -> FittedOverlay:
    with store.database.reading():
        generation = store.ledger.generation
        lessons, guards = overlay_votes(store.database, owner)
    if not lessons:
        return FittedOverlay(owner, generation, None)
    overlay = fit_overlay(model, lessons, guards) if model else EMPTY
    return FittedOverlay(owner, generation, overlay.to_bytes())
