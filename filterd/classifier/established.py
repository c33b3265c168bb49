"""Established domains: those of sites that many people visit, less the hosts of free mail."""

import re
import zipfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import xxhash
from xopen import xopen

from filterd.classifier.features.sender import domain_token
from filterd.classifier.senders import Senders
from filterd.classifier.table import Hashes
from filterd.config import Settings
from filterd.errors import ConfigError
from filterd.message.domains import registered_domain

# The Chrome UX Report's top million, by Google, under CC BY 4.0.
_CHROME_LIST = "data/misp-warninglists/lists/google-chrome-crux-1million/list.json"
_HOST = re.compile(r"#.*|(?<![\w.-])([\w-]++\.[\w.-]++)")  # Or a comment.
_CURE = "name a text, CSV or JSON file of domains in UTF-8, or remove established_domains"

# Anyone can have an address at these, so the domain says nothing of the sender.
_FREE_MAIL = """
    126.com 139.com 163.com 189.cn abv.bg aim.com alice.it aliyun.com aol.com aol.de att.net
    bellsouth.net biglobe.ne.jp bigpond.com bk.ru bluewin.ch bol.com.br btinternet.com centrum.cz
    charter.net comcast.net cox.net daum.net disroot.org docomo.ne.jp duck.com earthlink.net
    email.com email.cz fastmail.com fastmail.fm foxmail.com free.fr freemail.hu freenet.de
    gazeta.pl gmail.com gmx.at gmx.ch gmx.com gmx.de gmx.fr gmx.net googlemail.com hanmail.net
    hey.com hinet.net hushmail.com i.ua icloud.com ig.com.br inbox.lv inbox.ru interia.pl
    internet.ru kakao.com laposte.net libero.it list.ru mac.com mail.com mail.de mail.ee mail.ru
    mailbox.org mailfence.com me.com msn.com mynet.com nate.com naver.com nifty.com o2.pl ocn.ne.jp
    onet.pl onmicrosoft.com op.pl orange.fr pm.me posteo.de proton.me protonmail.com qq.com
    rambler.ru rediffmail.com rocketmail.com rogers.com sapo.pt sbcglobal.net seznam.cz sfr.fr
    shaw.ca sina.cn sina.com sky.com sohu.com t-online.de telenet.be terra.com.br tiscali.it
    tuta.com tuta.io tutamail.com tutanota.com tutanota.de ukr.net uol.com.br verizon.net
    virgilio.it walla.co.il wanadoo.fr web.de wp.pl xs4all.nl ya.ru yandex.com yandex.ru yeah.net
    ymail.com ziggo.nl zoho.com zohomail.com zohomail.eu zohomail.in"""
_EVERYWHERE = "hotmail", "live", "outlook", "yahoo"
_ENDINGS = """
    at be ca cl co.id co.in co.jp co.nz co.th co.uk co.za com com.ar com.au com.br com.hk com.mx
    com.ph com.sg com.tr com.tw com.vn cz de dk es fi fr gr hu ie in it jp kr nl no pl pt ro ru
    se"""
FREE_MAIL = frozenset(map(domain_token, _FREE_MAIL.split())) | {
    domain_token(f"{name}.{ending}") for name in _EVERYWHERE for ending in _ENDINGS.split()
}

_made: dict[str, Hashes] = {}  # By the digest of the list.


def reuse(senders: Senders) -> None:
    """Boiling the list down takes seconds, so a refit takes the last model's result."""
    _made[senders.source] = senders.listed


def listed_domains(settings: Settings) -> tuple[str, Hashes]:
    """A digest of the list, and its registered domains as tokens. Raises ConfigError."""
    path = settings.established_domains or _packaged_list()
    try:
        data = _read(path)
    except (OSError, EOFError, zipfile.BadZipFile) as error:
        raise ConfigError(f"cannot read the list of domains {path}: {error}; {_CURE}") from None
    if (digest := xxhash.xxh3_64_hexdigest(data)) not in _made:
        hosts = (found[1] for found in _HOST.finditer(data.decode(errors="replace")) if found[1])
        tokens = np.fromiter(map(domain_token, map(registered_domain.__wrapped__, hosts)), "<u4")
        if not len(tokens):
            raise ConfigError(f"{path} holds no domain; {_CURE}")
        _made[digest] = np.unique(tokens)
    return digest, _made[digest]


def _read(path: Path | str) -> bytes:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return b"\n".join(map(archive.read, archive.namelist()))
    with xopen(path, "rb", threads=0) as file:
        return file.read()


def _packaged_list() -> Path:
    """Found without importing the package, which is slow and not needed."""
    package = find_spec("pymispwarninglists")
    return Path((package and package.origin) or "").parent / _CHROME_LIST
