"""What is a secret, and finding one in a saved workspace."""

import io
import random
import tarfile
import zlib

import pytest

from cbrun.bundle import Bundle
from cbrun.trial.masked_tar import CHUNK_BYTES, MayHoldSecret, chunks_of, contents, copy_masked, free_of_secrets
from cbrun.trial.secrets import Masker

KEY = "made-up-4f9a7c2e1b"
MASKER = Masker.of({"ACME_KEY": KEY})
OBJECT = f".git/objects/ab/{'c' * 38}"


@pytest.mark.parametrize(
    "name, value",
    [("HEADERS", f"Authorization: Bearer {KEY}"), ("CONFIG", f'{{"api_key": "{KEY}"}}'), ("MODEL_CREDENTIAL", KEY)],
)
def test_a_key_is_masked_without_what_stood_around_it(name, value):
    assert Masker.of({name: value}).text(f"sent {KEY}.") == f"sent {'*' * len(KEY)}."


def test_placeholders_and_model_ids_are_left_alone():
    assert not Masker.of({"A_KEY": "EMPTY", "HEADERS": "Bearer ", "FAST_MODEL": "acme-1.5-large"}).needles


def repository(content, padding=0):
    blob, tar = b"blob %d\0%b" % (len(content), content), io.BytesIO()
    Bundle.of({".a": bytes(padding), OBJECT: zlib.compress(blob), "x.txt": "x marks the spot"}).write_tar(tar)
    return blob, list(chunks_of(io.BytesIO(tar.getvalue())))


@pytest.mark.parametrize("padding", [0, *range(CHUNK_BYTES - 5120, CHUNK_BYTES, 512)])
def test_a_committed_key_is_masked_wherever_the_reads_are_cut(padding):
    blob, chunks = repository(b"%b\nKEY=%b\n" % (random.Random(0).randbytes(700).hex().encode(), KEY.encode()), padding)
    assert not MASKER.found_in(b"".join(chunks))
    with pytest.raises(MayHoldSecret):
        list(free_of_secrets(chunks, MASKER))
    assert Masker.recognise(MASKER.fingerprints(), contents(chunks)).needles == [KEY.encode()]
    saved = io.BytesIO()
    assert copy_masked(chunks, saved, MASKER) == [OBJECT]
    with tarfile.open(fileobj=io.BytesIO(saved.getvalue())) as archive:
        files = {member.name.removeprefix("./"): archive.extractfile(member) for member in archive}
        assert zlib.decompress(files[OBJECT].read()) == blob.replace(KEY.encode(), b"*" * len(KEY))
        assert files["x.txt"].read() == b"x marks the spot"


def test_a_repository_without_a_key_is_saved_unparsed():
    _, chunks = repository(b"KEY=EMPTY\n")
    assert list(free_of_secrets(chunks, MASKER)) == chunks
