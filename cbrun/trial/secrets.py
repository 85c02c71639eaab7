"""What counts as a secret, and masking it byte for byte in all that is saved."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import parse_qsl, quote, quote_plus, unquote

SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
URL = re.compile(r"[a-z][a-z0-9+.-]*://\S+", re.IGNORECASE)
USER_INFO = re.compile(r"(?:^|://)([^\s/:@]*)(?::([^\s/]*))?@")
MODEL_NAME = re.compile(r"(?!.*(AUTH|CRED|PASS)).*MODEL", re.IGNORECASE)
LABELLED = re.compile(
    r"""(?:\b(?:Bearer|Basic) +|(?:key|token|secret|password)["']? *[:=] *["']?)([\w.~+/=-]+)""", re.I
)
"""A key inside a header or a piece of JSON, which an agent may print without the rest."""
PATHS = re.compile(r"(?:~|\.{0,2})/[\w./@:~ -]*")
MODEL_ID = re.compile(
    r"(?:[a-z_-]{2,20}/)+(?:\w{1,12}[.:@-])+\w{1,12}"
    r"|(?:gpt|o\d|claude|gemini|llama|qwen|deepseek|mistral|grok|kimi|glm)[\d.]*(?:[.:@-]\w{1,10})+",
    re.IGNORECASE,
)
ANCHOR_BYTES = 3

Fingerprint = tuple[int, str, str]
"""A secret's length, last bytes (in hex) and hash: enough to find it in a file, and not to recover it."""


def _long_enough(value: str) -> bool:
    mixed = re.search(r"[A-Za-z]", value) and re.search(r"\d", value)
    return len(value) >= (8 if mixed else 12)


def secrets_of(variables: Mapping[str, str]) -> set[str]:
    """The secrets among forwarded values. A placeholder such as EMPTY, a plain URL, a path or a model id is none."""
    found = set()
    for name, raw in variables.items():
        value = raw.strip()
        plain = URL.fullmatch(value) or PATHS.fullmatch(value) or MODEL_ID.fullmatch(value) or MODEL_NAME.match(name)
        if name.lower().endswith("_proxy"):
            plain, value = True, value if "://" in value else f"http://{value}"
        if _long_enough(value) and (SECRET_NAME.search(name) or not plain):
            found |= {value, *(line for line in map(str.strip, value.splitlines()) if _secret_line(line))}
        found.update(filter(_long_enough, LABELLED.findall(value)))
        for url in URL.findall(value):
            found.update(_secrets_in_url(url))
    return found


def _secret_line(line: str) -> bool:
    """A key of several lines may be printed a line at a time. Its armour is no secret."""
    return len(line) >= 24 and not line.startswith("-----")


def _secrets_in_url(url: str) -> Iterator[str]:
    query = parse_qsl(url.partition("?")[2])
    yield from (
        value for name, value in query if re.search(r"key|token|secret|pass|sig", name, re.I) and len(value) > 7
    )
    user, password = match.groups() if (match := USER_INFO.search(url)) else ("", None)
    if password:
        for form in (password, unquote(password)):
            # Alone, a password that is a word, such as "postgres", would mangle honest code.
            yield form if _long_enough(form) or (len(form) >= 6 and not form.isalpha()) else f"{user}:{form}@"
        yield base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode(errors="surrogateescape")).decode()
    elif _long_enough(user):
        yield user


def plain_url(url: str) -> str:
    """Without the parts that can hold a secret."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", url.strip()).rstrip("/")


def _forms(secret: str) -> Iterator[bytes]:
    """The secret as logs hold it: plain, in JSON, in a URL, in hex, and in base64 at each alignment."""
    raw = secret.encode(errors="surrogateescape")
    yield raw
    escaped = json.dumps(secret)[1:-1]
    yield from (form.encode() for form in (escaped, json.dumps(escaped)[1:-1], quote(raw, safe=""), quote_plus(raw)))
    yield raw.hex().encode()
    for shift in range(3):
        # The characters at each end also depend on the neighbouring bytes.
        core = base64.b64encode(bytes(shift) + raw)[(shift * 4 + 2) // 3 : (shift + len(raw)) * 4 // 3]
        yield from [core] if len(core) >= 10 else []


class Masker:
    """Replaces each secret with as many asterisks, so that sizes and offsets stay true."""

    def __init__(self, needles: Iterable[bytes] = ()) -> None:
        self.needles = sorted(set(needles), key=len, reverse=True)
        self.longest = max(map(len, self.needles), default=0)

    @classmethod
    def of(cls, *variables: Mapping[str, str]) -> "Masker":
        return cls(form for group in variables for secret in secrets_of(group) for form in _forms(secret))

    def found_in(self, data: bytes) -> bool:
        return any(needle in data for needle in self.needles)

    def mask(self, data: bytes) -> bytes:
        masked = None
        # Every search is of the original, so that secrets which overlap are both covered.
        for needle in self.needles:
            at = data.find(needle)
            while at >= 0:
                masked = masked or bytearray(data)
                masked[at : at + len(needle)] = b"*" * len(needle)
                at = data.find(needle, at + 1)
        return bytes(masked) if masked else data

    def text(self, text: str) -> str:
        return self.mask(text.encode(errors="surrogateescape")).decode(errors="surrogateescape")

    def fingerprints(self) -> list[Fingerprint]:
        return [(len(n), n[-ANCHOR_BYTES:].hex(), hashlib.sha256(n).hexdigest()) for n in self.needles]

    @classmethod
    def recognise(cls, fingerprints: list[Fingerprint], chunks: Iterable[bytes]) -> "Masker":
        """A masker for those secrets of a dead run that occur in a stream. Their values may be nowhere else now."""
        found, data, overlap = set(), b"", max((length for length, _, _ in fingerprints), default=0)
        for chunk in chunks if fingerprints else ():
            data = data[-overlap:] + chunk
            for length, anchor, digest in fingerprints:
                for match in re.finditer(b"(?=%s)" % re.escape(bytes.fromhex(anchor)), data):
                    candidate = data[max(0, match.start() + ANCHOR_BYTES - length) : match.start() + ANCHOR_BYTES]
                    found.update([candidate] if hashlib.sha256(candidate).hexdigest() == digest else [])
        return cls(found)


class MaskedStream:
    """Masks a stream that comes in pieces. It holds back only an end that could be the start of a secret."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._raw = b""
        """The last bytes seen. A secret that began in them may yet end."""
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        if not self._masker.needles:
            return chunk
        window = self._raw + chunk
        masked = self._masker.mask(window)
        seam = bytes(42 if 42 in pair else pair[0] for pair in zip(self._held, masked, strict=False))
        keep = self._open_end(window)
        ready = seam + masked[len(seam) :]
        self._raw, self._held = window[len(window) - keep :], ready[len(ready) - keep :]
        return ready[: len(ready) - keep]

    def flush(self, *, cut_short: bool = True) -> bytes:
        held, self._raw, self._held = self._held, b"", b""
        # An agent that was killed while it printed a key leaves the key's start.
        return b"*" * len(held) if cut_short and len(held) >= 16 else held

    def _open_end(self, data: bytes) -> int:
        longest = 0
        for needle in self._masker.needles:
            at = data.find(needle[:1], max(0, len(data) - len(needle) + 1))
            while at >= 0 and not needle.startswith(data[at:]):
                at = data.find(needle[:1], at + 1)
            longest = max(longest, len(data) - at if at >= 0 else 0)
        return longest
