"""Decompress a scaler, tokenizer or labels file, whose format is identified by its magic bytes."""

import importlib
import re

from edgernn_build.converter.loading.companions.stand_ins import Refusal

_MAGIC_PATTERNS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY|\x17rE)",  # a block, or the end of an empty stream
    "lzma": rb"\xfd7zXZ|\x5d\x00\x00[\x00-\xff]{2}(\xff{8}|[\x00-\xff]{4}\x00{4})",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # a frame, or a skippable frame
    "zlib": rb"\x78[\x01\x9c\xda]|\x78\x5e(?=[\s\S]{0,40}[\x00-\x08\x80-\xff])",  # joblib's default
}
# For each format: the module of the `compression` package, its decompressor, and the decompressor's arguments.
_DECOMPRESSORS: dict[str, tuple[str, str, dict[str, int]]] = {
    "gzip": ("zlib", "decompressobj", {"wbits": 31}),
    "bz2": ("bz2", "BZ2Decompressor", {}),
    "lzma": ("lzma", "LZMADecompressor", {"memlimit": 256 << 20}),
    "zstd": ("zstd", "ZstdDecompressor", {}),
    "zlib": ("zlib", "decompressobj", {}),
}
_LZ4_MAGIC = b"\x04\x22\x4d\x18"
_CHUNK_BYTES = 1 << 14


def identify_compression(data: bytes) -> str | None:
    return next((name for name, pattern in _MAGIC_PATTERNS.items() if re.match(pattern, data)), None)


def decompress_prefix(data: bytes, max_bytes: int) -> bytes:
    """Return the first `max_bytes` of the content of `data`, which may be uncompressed.

    The modules' `open` is not used, since bz2 and lzma discard a damaged second stream as trailing garbage.
    """
    if data.startswith(_LZ4_MAGIC):
        raise Refusal("it is compressed with LZ4, which is not read; dump it with compress=3")
    if (format_name := identify_compression(data)) is None:
        return data[:max_bytes]
    module_name, class_name, arguments = _DECOMPRESSORS[format_name]
    try:  # imported on demand, because each module is optional in a build of Python
        create_decompressor = getattr(importlib.import_module(f"compression.{module_name}"), class_name)
    except ImportError:
        raise Refusal(f"this Python was built without compression.{module_name}; decompress the file first") from None
    content, offset = bytearray(), 0
    try:
        while offset < len(data):  # one iteration for each of the concatenated streams
            decompressor = create_decompressor(**arguments)
            while not decompressor.eof:
                if not (chunk := data[offset : offset + _CHUNK_BYTES]):
                    raise EOFError("the end-of-stream marker is missing")
                content += decompressor.decompress(chunk, max_bytes - len(content))
                offset += len(chunk)
                if len(content) == max_bytes:
                    return bytes(content)
            offset -= len(decompressor.unused_data)
            while data[offset : offset + 1] == b"\0":  # gzip and xz allow padding after a stream
                offset += 1
    except Exception as error:  # each module has its own exception types
        raise ValueError(f"its {format_name} data is damaged or truncated ({error})") from None
    return bytes(content)
