"""One small request from the host, to confirm what a CLI said of its provider."""

import json
from typing import Any

from cbrun.agents.config import Wiring
from cbrun.agents.events import Fault, classify
from cbrun.agents.providers import api_root

TIMEOUT_SEC = 30


def probe(wiring: Wiring, model: str | None) -> Fault | None:
    """None if the endpoint found no fault with the key or the model, or if its protocol is unknown."""
    import base64
    import http.client
    import urllib.error
    import urllib.parse
    import urllib.request

    if not wiring.protocol:
        return None
    key = wiring.forwarded[wiring.settings["CBRUN_KEY_FROM"]]
    address, headers, body = _request(wiring, key)
    headers |= {"Content-Type": "application/json", "User-Agent": "cbrun"}
    for header, variable in (word.split("=") for word in wiring.settings.get("CBRUN_HEADERS", "").split()):
        headers[header] = wiring.forwarded[variable]
    url = urllib.parse.urlsplit(address)
    login, _, host = url.netloc.rpartition("@")
    if login:
        headers.setdefault("Authorization", f"Basic {base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()}")
    data = json.dumps({"model": wiring.settings.get("CBRUN_MODEL", model), **body}).encode()
    request = urllib.request.Request(url._replace(netloc=host).geturl(), data)
    for name, value in headers.items():
        # A redirect must not carry the key to another host.
        request.add_unredirected_header(name, value)
    local = url.hostname in ("localhost", "::1") or (url.hostname or "").startswith("127.")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if local else None))
    try:
        with opener.open(request, timeout=TIMEOUT_SEC):
            return None
    except urllib.error.HTTPError as error:
        with error:
            said = error.read(4096).decode(errors="replace")
        for value in wiring.forwarded.values():
            said = said.replace(value, "***") if len(value) >= 8 else said
        return classify(error.code, f"HTTP {error.code}: {said}")
    except (OSError, http.client.HTTPException) as error:
        return Fault(kind="outage", message=f"{host} does not answer: {getattr(error, 'reason', error)}")


def _request(wiring: Wiring, key: str) -> tuple[str, dict[str, str], dict[str, Any]]:
    base, bearer = wiring.endpoints[0].rstrip("/"), {"Authorization": f"Bearer {key}"}
    messages, effort = [{"role": "user", "content": "Say OK."}], wiring.settings.get("CBRUN_EFFORT")
    if wiring.protocol == "responses":
        body = {"input": messages, "max_output_tokens": 16, "store": False}
        return f"{base}/responses", bearer, body | ({"reasoning": {"effort": effort}} if effort else {})
    body = {"messages": messages, "max_tokens": 16}
    if wiring.protocol == "messages":
        login = bearer if wiring.settings["CBRUN_KEY_FROM"] == "ANTHROPIC_AUTH_TOKEN" else {"x-api-key": key}
        body |= {"output_config": {"effort": effort}} if effort else {}
        return f"{api_root(base)}/v1/messages", login | {"anthropic-version": "2023-06-01"}, body
    path = "openai/chat/completions" if wiring.protocol == "gemini" else "chat/completions"
    return f"{base}/{path}", bearer, body | ({"reasoning_effort": effort} if effort else {})
