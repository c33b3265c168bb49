"""One typed, frozen settings object, and how it is read."""

from filterd.config.addresses import Endpoint, parse_endpoint
from filterd.config.loading import find_config, load_settings
from filterd.config.settings import DAY, DEFAULT_PREFIX, MODEL_KINDS, ModelKind, Rule, Settings

__all__ = [
    "DAY",
    "DEFAULT_PREFIX",
    "MODEL_KINDS",
    "Endpoint",
    "ModelKind",
    "Rule",
    "Settings",
    "find_config",
    "load_settings",
    "parse_endpoint",
]
