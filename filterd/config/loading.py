"""Settings from the TOML file, then `-o KEY=VALUE`, then a command's own options."""

import os
import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec

from filterd.config.checks import check_settings
from filterd.config.settings import Rule, Settings
from filterd.errors import ConfigError

SYSTEM_CONFIG = Path("/etc/filterd/filterd.toml")
_TYPES: dict[str, object] = Settings.__annotations__


def find_config(named: str | None) -> Path | None:
    if named:
        return Path(named)
    personal = _xdg("XDG_CONFIG_HOME", ".config") / "filterd.toml"
    for path in SYSTEM_CONFIG, personal:
        try:
            path.stat()
        except (FileNotFoundError, NotADirectoryError):
            continue
        except PermissionError:
            # Passing over the site's config would learn into a state that no daemon reads.
            if path is personal:
                continue
        return path
    return None


def load_settings(
    config: str | None = None, overrides: Sequence[str] = (), **options: object
) -> Settings:
    """`options` that are None or empty were not given. Raises ConfigError."""
    path = find_config(config)
    values = _read(path) if path else {}
    values.update(map(_parse_override, overrides))
    values.update({name: value for name, value in options.items() if value not in (None, ())})
    _refuse_unknown(values, Settings.__struct_fields__, "setting")
    for name, value in values.items():
        if isinstance(value, str) and get_origin(_TYPES[name]) is tuple:
            values[name] = [item.strip() for item in value.split(",") if item.strip()]
    if isinstance(rules := values.get("rules"), list):
        for rule in rules:
            if isinstance(rule, dict):
                _refuse_unknown(rule, Rule.__struct_fields__, "rule setting")
    state = values.get("state") or str(_xdg("XDG_STATE_HOME", ".local/state"))
    values["state"] = (
        os.path.abspath(os.path.expanduser(state)) if isinstance(state, str) else state
    )
    try:
        settings = msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(_explain(error)) from None
    check_settings(settings)
    return settings


def _xdg(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{default}"), "filterd")


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise ConfigError(
            f"cannot read the config {path}: {error.strerror}; "
            "make it readable to this account, or name another with --config"
        ) from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f'{path}: {error}; a line reads name = "text" or name = 5') from None


def _parse_override(override: str) -> tuple[str, object]:
    name, equals, text = (part.strip() for part in override.partition("="))
    if not equals:
        raise ConfigError(f"-o {name!r} has no value: write -o KEY=VALUE")
    if text.startswith(("[", '"')):
        try:
            return name, tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            pass  # Plain text after all, such as [::1]:9100.
    return name, text


def _refuse_unknown(names: Iterable[str], known: Sequence[str], what: str) -> None:
    for name in names:
        if name not in known:
            import difflib

            nearest = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0)[0]
            if name in Settings.__struct_fields__:
                raise ConfigError(f"the setting {name!r} must stand above the first [[rules]]")
            raise ConfigError(f"unknown {what} {name!r}; did you mean {nearest!r}?")


def _explain(error: msgspec.ValidationError) -> str:
    problem, _, place = str(error).partition(" - at `$.")
    place = place.rstrip("`")
    if "enum" in problem:
        field = re.split(r"\W+", place)[-1]
        kind = _TYPES.get(field) or Rule.__annotations__[field]
        choices = [arg for part in (kind, *get_args(kind)) for arg in get_args(part)]
        problem += "; choose from " + ", ".join(c for c in choices if isinstance(c, str))
    return f"setting {place}: {problem}"
