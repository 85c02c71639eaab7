"""The host's CA bundle and proxy settings, which builds and solves need behind a company proxy."""

import os
from functools import cache
from pathlib import Path

CA_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
)
PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")


@cache
def ca_bundle() -> bytes:
    """Every certificate that the host trusts. Only certificates: such a file may hold a client's private key too."""
    begin, end = b"-----BEGIN CERTIFICATE-----", b"-----END CERTIFICATE-----"
    named = [os.environ.get(name, "") for name in CA_VARIABLES]
    paths = dict.fromkeys(Path(name).resolve() for name in [*named, *SYSTEM_BUNDLES] if Path(name).is_file())
    bodies = (part.partition(end)[0] for path in paths for part in path.read_bytes().split(begin)[1:])
    return b"".join(begin + body + end + b"\n" for body in dict.fromkeys(bodies))
