"""Who an address or a login name is. Letter case and +detail make no difference."""

from typing import NamedTuple


class Identity(NamedTuple):
    user: str
    domain: str  # Empty for a bare login name.

    @classmethod
    def parse(cls, text: str) -> "Identity":
        text = text.strip().removeprefix("<").removesuffix(">").lower()
        local, at, domain = text.rpartition("@")
        if not at:
            local, domain = text, ""
        local = local.removeprefix('"').removesuffix('"')
        return cls(local.partition("+")[0] or local, domain.removesuffix("."))

    def matches(self, user: str) -> bool:
        """Whether `user` is this address, or is so but for the domain that one of them lacks."""
        other = Identity.parse(user)
        return self.user == other.user and (
            self.domain == other.domain or not (self.domain and other.domain)
        )

    def __str__(self) -> str:
        return f"{self.user}@{self.domain}" if self.domain else self.user
