"""Every setting, with its type, range and default. config/filterd.toml explains each."""

from typing import Annotated, Literal, get_args

import xxhash
from msgspec import Meta, Struct

ModelKind = Literal["nbsvm", "multinomial", "bernoulli", "document-frequency"]
MODEL_KINDS: tuple[ModelKind, ...] = get_args(ModelKind)
SpamAction = Literal["tag", "folder", "redirect", "reject"]
DEFAULT_PREFIX = "X-Spam-"
DAY = 86_400

Positive = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=1)]


class Rule(Struct, frozen=True):
    """An exception. `sender` and `recipient` are an address or a domain; empty matches all."""

    sender: str = ""
    recipient: str = ""
    action: Literal["allow", "block", "tag", "skip"] | None = None
    threshold: Annotated[float, Meta(ge=0.1, le=9.9)] | None = None
    learn: bool = True
    authenticated: bool = True


class Settings(Struct, frozen=True):
    state: str = ""
    database: str = ""

    listen: tuple[str, ...] = ("smtp://127.0.0.1:10025",)
    allowed_clients: tuple[str, ...] = ()
    learning_clients: tuple[str, ...] = ()
    relay: str = ""
    maildir: str = ""
    workers: Annotated[int, Meta(ge=1, le=256)] = 1
    metrics: str = ""

    tls_certificate: str = ""
    tls_key: str = ""
    relay_tls: bool = False
    relay_ca: str = ""

    max_message_size: Count = 150_000_000
    max_connections: Count = 500
    idle_timeout: Positive = 300.0
    relay_timeout: Positive = 90.0

    spam_action: SpamAction | None = None
    spam_folder: str = "Junk"
    redirect_to: str = ""
    reject_score: Annotated[float, Meta(ge=5.0, le=9.9)] = 9.0
    header_prefix: str = DEFAULT_PREFIX
    authserv_id: str = ""
    rules: tuple[Rule, ...] = ()

    watch: tuple[str, ...] = ()
    junk_folders: tuple[str, ...] = ()
    ignored_folders: tuple[str, ...] = ()
    journal_days: Count = 60

    model: ModelKind = "nbsvm"
    ham_loss: Annotated[float, Meta(gt=0, le=0.1)] = 0.001
    body_only: bool = False
    stop_words: tuple[str, ...] = ()
    smoothing: Positive = 1.0
    class_prior: Annotated[float, Meta(gt=0, lt=1)] | None = None

    @property
    def recipe(self) -> str:
        """Changes whenever a setting that shapes the fit does."""
        shaping = (
            *(self.model, self.ham_loss, self.body_only),
            *(self.stop_words, self.smoothing, self.class_prior),
        )
        return xxhash.xxh3_64_hexdigest(repr(shaping).encode())

    @property
    def on_trial(self) -> bool:
        """Whether filterd runs beside another filter, and so must move no mail."""
        return self.header_prefix.lower() != DEFAULT_PREFIX.lower()

    @property
    def action_on_spam(self) -> SpamAction:
        if self.on_trial:
            return "tag"
        return self.spam_action or ("folder" if self.maildir else "tag")
