"""TLS contexts for the listener and the relay, from the settings."""

import ssl

from filterd.config import Settings
from filterd.errors import ConfigError


def listener_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_certificate:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # The empty password keeps OpenSSL from asking for one on the terminal.
        context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
    except OSError as error:
        raise ConfigError(
            f"cannot use tls_certificate {settings.tls_certificate} with tls_key "
            f"{settings.tls_key}: {error.strerror}; they must be PEM files that this account "
            "can read, and the key must be the certificate's own, with no passphrase"
        ) from None
    return context


def relay_context(settings: Settings) -> ssl.SSLContext | None:
    """Verifies the next hop's certificate and name, against `relay_ca` or the system's roots."""
    if not settings.relay_tls:
        return None
    try:
        return ssl.create_default_context(cafile=settings.relay_ca or None)
    except OSError as error:
        raise ConfigError(
            f"cannot use relay_ca {settings.relay_ca}: {error.strerror}; "
            "it must be a PEM file of certificates that this account can read"
        ) from None
