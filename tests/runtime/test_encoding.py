"""Decoding of users' text files."""

import json

import pytest

from edgernn import InputError
from edgernn.tables.encoding import use_encoding
from edgernn.tables.text import read_text


@pytest.mark.parametrize("text", ["−5\n", "€5\n", "\u200breport: all\n", "😀🎉🔥❤️ !!!\n", "\x1b[2J\x07\n"])
def test_valid_utf8_is_never_read_as_something_else(text, tmp_path):
    (tmp_path / "t").write_bytes(text.encode())
    assert read_text(tmp_path / "t") == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("shift", range(3))
def test_a_read_may_stop_inside_a_character(encoding, shift, tmp_path):
    text = "x" * shift + "天気がいい 😀\n" * 20_000
    (tmp_path / "t").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "t") == text


@pytest.mark.parametrize("ascii_count", [199_999, 2**18 - 1, 300_000])
def test_utf8_after_a_long_ascii_prefix(ascii_count, tmp_path):
    text = ("plain words\n" * ascii_count)[:ascii_count] + "é, ñ\n"
    (tmp_path / "t").write_bytes(text.encode())
    assert read_text(tmp_path / "t")[-9:] == text[-9:]


LEGACY_TEXTS = {
    "cp1250": "pokój był czysty, a obsługa miła\nnie polecam tego hotelu, śniadanie było złe\n",
    "cp1251": "это очень хороший отель\nзавтрак был холодным\n",
    "cp1252": "la chambre était très propre\nl’hôtel est à côté de la gare\n",
    "cp1253": "το δωμάτιο ήταν πολύ καθαρό\nτο πρωινό ήταν κρύο\n",
    "cp932": "この部屋はとてもきれいでした\n朝食は冷めていました\n",
    "gb18030": "这个酒店很好，房间干净\n服务态度太差了\n",
}


@pytest.mark.parametrize("encoding", LEGACY_TEXTS)
def test_legacy_encoding_is_detected_and_reported(encoding, tmp_path, caplog):
    (tmp_path / "t").write_bytes(LEGACY_TEXTS[encoding].encode(encoding))
    assert read_text(tmp_path / "t") == LEGACY_TEXTS[encoding]
    [message] = caplog.messages
    assert encoding in message and "--encoding" in message


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_unicode_is_not_reported(encoding, tmp_path, caplog):
    (tmp_path / "t").write_bytes("text,label\nfine,yes\n".encode(encoding))
    assert read_text(tmp_path / "t") == "text,label\nfine,yes\n"
    assert not caplog.messages


def test_encoding_option_applies_to_its_command_only(cli, artifacts, tmp_path, caplog):
    (tmp_path / "t.txt").write_bytes("café crème\n".encode("cp850"))
    result = cli("predict", artifacts / "quotes", "--input", tmp_path / "t.txt", "--encoding", "cp850", "--json")
    assert json.loads(result.stdout)["input"] == "café crème"
    assert not caplog.messages
    (tmp_path / "t.txt").write_bytes("café crème\n".encode())
    assert read_text(tmp_path / "t.txt") == "café crème\n"


def test_utf8_option_confines_a_damaged_byte_to_its_line(cli, artifacts, tmp_path):
    (tmp_path / "t.txt").write_bytes("très bon\n".encode() + b"rat\xc3\n" + "déjà vu\n".encode())
    result = cli("predict", artifacts / "quotes", "--input", tmp_path / "t.txt", "--encoding", "utf-8", "--json")
    records = list(map(json.loads, result.stdout.splitlines()))
    assert [record["input"] for record in records if "label" in record] == ["très bon", "déjà vu"]
    assert result.exit_code == 1


@pytest.mark.parametrize(("encoding", "cause"), [("utf-9", "unknown"), ("zlib", "unknown"), ("utf-16", "not utf-16")])
def test_unusable_encoding(encoding, cause, tmp_path):
    (tmp_path / "t").write_text("some text\n")
    with pytest.raises(InputError, match=cause), use_encoding(encoding):
        read_text(tmp_path / "t")
