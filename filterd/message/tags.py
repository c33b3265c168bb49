"""The tags that filters put in a subject, such as "***SPAM***", "Possible spam:" and "[Junk]".

The message key depends on these patterns: a subject that they newly match gets another key.
"""

import re

# Words that say "spam" in any company.
_SPAM = re.compile(
    r"spam(?:verd\w+|my|mail|misstanke)?|спам\w{0,2}|pourriel|ind[ée]sirable|indesiderat[ao]"
    r"|ongewenste?|skräppost|søppelpost|roskaposti|levélszemét|nevyžádaná|istenmeyen|ανεπιθύμητ[οη]"
    r"|\w{0,4}(?:垃圾[邮郵]件|垃圾信|迷惑メール|スパム|스팸)\w{0,5}"
)
# Words that say so only with qualifiers: "[Junk Food Club]" is a name.
_HINT = re.compile(r"junk(?:mail)?|uce|ube|bulk|phish(?:ing)?|unsolicited|deseado|pmx")
_QUALIFIER = re.compile(
    r"possibl[ey]|probabl[ey]|potential|likely|suspect(?:ed)?|suspicious|may|maybe|be|detected"
    r"|e|e?mail|message|warning|alert|score|hits|points|level|high|medium|med|low|[sx]+"
    r"|verdacht|möglicher?|vermutlich|posible|correo|no|possibile|probabile|posta|courrier"
    r"|possível|provável|mogelijke?|возможно|вероятно|возможный"
)
_DENIAL = re.compile(r"\b(?:not?|non|anti|keine?|geen|pas|не)\W+(?:spam|junk|bulk|спам)|非垃圾")
_WORD = re.compile(r"[^\W\d_]+")
_OTHER_WORDS = 2

_ENCLOSED = (
    r"\[+(?P<a>[^\[\]]{1,60})\]+|\{+(?P<b>[^{}]{1,60})\}+|【(?P<c>[^【】]{1,60})】"
    r"|(?<!\*)\*++(?P<d>[^*]{1,60})\*++"
    # People write these too, so they may hold no unknown word.
    r"|(?P<strict>\((?:[^()]|\([^()]{1,12}\)){1,40}\)|<+[^<>]{1,40}>+"
    r"|(?<![-+=#!~])(?P<rule>[-+=#!~])(?P=rule)+[^-+=#!~]{1,40}[-+=#!~]{2,20})"
)
_SCORE = r"(?:\s?[\[({](?i:score[:= ]{0,2})?-?\d{1,4}\.\d{1,3}(?: ?/ ?[\d.]{1,6})?[\])}])?"
_LEADING = re.compile(
    rf"\s*+(?:(?:{_ENCLOSED}){_SCORE}:?|(?P<bare>\w[^:\uff1a]{{1,30}}[:\uff1a]|SPAM -+ ))\s*+"
)
_TRAILING = re.compile(rf"(?:{_ENCLOSED})\Z")
_CLOSERS = tuple("]}】*)>-+=#!~")
_TAIL, _MOST_TRAILING = 80, 4


def without_spam_tag(subject: str) -> str:
    """`subject` less the tags at either end, which are another filter's verdict."""
    start = 0
    while (found := _LEADING.match(subject, start)) and _is_tag(found):
        start = found.end()
    subject = subject[start:]
    for _ in range(_MOST_TRAILING):
        if not subject.endswith(_CLOSERS):
            break
        found = _TRAILING.search(subject, max(len(subject) - _TAIL, 0))
        if not found or not _is_tag(found):
            break
        subject = subject[: found.start()].rstrip()
    return subject


def has_spam_tag(subject: str) -> bool:
    return without_spam_tag(subject) != subject


def _is_tag(found: re.Match[str]) -> bool:
    text = found[found.lastgroup or 0].lower()
    words = _WORD.findall(text)
    is_spam = any(map(_SPAM.fullmatch, words))
    if not (is_spam or any(map(_HINT.fullmatch, words))) or _DENIAL.search(text):
        return False
    others = sum(not any(p.fullmatch(w) for p in (_SPAM, _HINT, _QUALIFIER)) for w in words)
    # A list's name has no spaces: "[spam-talk]".
    is_open = is_spam and found.lastgroup not in ("strict", "bare") and " " in text.strip()
    return others <= _OTHER_WORDS * is_open
