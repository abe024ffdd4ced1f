"""Bound the size to which a compressed or sparse file may expand."""

import zipfile

_MAX_COMPRESSION_RATIO = 200
_MIN_EXPANSION_LIMIT = 8 << 20  # bytes


class ArchiveError(ValueError):
    """A member of a ZIP archive is too large or unreadable."""


def compute_expansion_limit(stored_bytes: int) -> int:
    """Return the maximum size in bytes of the content of a file of `stored_bytes`."""
    return max(_MIN_EXPANSION_LIMIT, _MAX_COMPRESSION_RATIO * stored_bytes)


def format_expansion_error(max_bytes: int) -> str:
    return f"it expands to over {max_bytes >> 20} MB, the limit for a file of its size; save it without compression"


def read_zip_members(archive: zipfile.ZipFile, names: list[str], max_bytes: int) -> dict[str, bytes]:
    """Decompress the members `names`, or raise ArchiveError if together they exceed `max_bytes`."""
    members = [archive.getinfo(name) for name in names]
    if sum(member.file_size for member in members) > max_bytes:
        raise ArchiveError(format_expansion_error(max_bytes))
    contents = {}
    for member in members:
        # zipfile bounds the output of DEFLATE only, and only where `read` is given a size.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ArchiveError(f"its member {member.filename} is compressed with a method other than DEFLATE")
        try:
            with archive.open(member) as file:
                contents[member.filename] = file.read(member.file_size)
        except Exception as error:  # zipfile, zlib and the encryption check each have their own exception types
            raise ArchiveError(f"its member {member.filename} is damaged or truncated ({error})") from None
    return contents
