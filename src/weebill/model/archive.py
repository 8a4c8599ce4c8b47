"""Writing a zip whose members are deflated as well as zlib can."""

import copy
import io
import math
import zipfile
import zlib
from collections.abc import Callable, Mapping

_PIECE, _WINDOW = 2**14, 2**15
_RAW = -zlib.MAX_WBITS  # no header, as a zip holds it
_STRATEGIES = zlib.Z_DEFAULT_STRATEGY, zlib.Z_HUFFMAN_ONLY


def deflate(content: bytes, noise_from: float = math.inf) -> bytes:
    """Each piece with or without matches, whichever is shorter.

    Weights of few bits are full of chance repeats, and a match costs more than the Huffman codes
    of the bytes that it stands for. Pieces past `noise_from` are known to be so, which spares the
    search for matches: three quarters of the time.
    """
    pieces = []
    for start in range(0, max(1, len(content)), _PIECE):
        piece, earlier = content[start : start + _PIECE], content[max(0, start - _WINDOW) : start]
        end = zlib.Z_SYNC_FLUSH if start + _PIECE < len(content) else zlib.Z_FINISH
        strategies = _STRATEGIES[start > noise_from :]
        coders = (zlib.compressobj(wbits=_RAW, strategy=s, zdict=earlier) for s in strategies)
        pieces.append(min((coder.compress(piece) + coder.flush(end) for coder in coders), key=len))
    return b"".join(pieces)


def as_deflated(archive: zipfile.ZipFile, name: str) -> bytes:
    """A member's bytes as they lie in the zip. zipfile gives them if told that they are stored."""
    entry = copy.copy(archive.getinfo(name))
    most = 2 * entry.file_size + _PIECE
    entry.compress_type, entry.file_size = zipfile.ZIP_STORED, entry.compress_size
    del entry.CRC
    with archive.open(entry) as member:
        return member.read(most)


def _inflates_to(deflated: bytes, content: bytes) -> bool:
    inflater = zlib.decompressobj(_RAW)
    try:
        return inflater.decompress(deflated, len(content) + 1) == content and inflater.eof
    except zlib.error:
        return False


def zipped(
    contents: Mapping[str, bytes],
    earlier: Callable[[str], bytes] | None = None,
    noise_from: Mapping[str, int] | None = None,
) -> bytes:
    """`earlier` gives a member as it was last deflated, which is kept if it has not changed.

    `noise_from` is `deflate`'s, by member.
    """
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in contents.items():
            entry = zipfile.ZipInfo(name)  # its fixed date makes equal models equal files
            # zipfile takes no deflated bytes, so they are stored, and then described truly.
            known = earlier(name) if earlier else b""
            if not _inflates_to(known, content):
                known = deflate(content, (noise_from or {}).get(name, math.inf))
            archive.writestr(entry, known)
            entry.compress_type = zipfile.ZIP_DEFLATED
            entry.file_size, entry.CRC = len(content), zlib.crc32(content)
            buffer.seek(entry.header_offset)
            buffer.write(entry.FileHeader())
    return buffer.getvalue()
