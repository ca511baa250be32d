"""How values become stored bytes: serialize, then compress, then encrypt.

An `EncryptedSerializer` would encrypt each value first, and ciphertext can be neither compressed
nor stored as a patch. So its serializer and its cipher are called separately, with the cipher last.
To seal something is to frame, compress and encrypt it.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import zstandard
from langgraph.checkpoint.serde.base import CipherProtocol, SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from ..errors import (
    PayloadTooLargeError,
    Remedy,
    UndecodableError,
    UnserializableError,
    brief,
    damaged,
)
from . import frames, refusals, surrogates

Typed = tuple[str, bytes]  # what `dumps_typed` returns

SIZE_LIMIT = frames.SIZE_LIMIT
_COMPRESSED, _ENCRYPTED = b"z", b"e"

# A compression dictionary of the strings that most blobs contain, so that short blobs compress too.
# Never edit it: stored blobs can be decompressed only with exactly these bytes.
_PRIMER = zstandard.ZstdCompressionDict(
    b"\xaflanggraph.types\xa9Interrupt\xa5value\xafresponse_schema\xa4Send"
    b"__interrupt____resume____error____pregel_tasks__no_writes__~__pregel_push, 0000000"
    b"\xacinput_tokens\xadoutput_tokens\xactotal_tokens\xaamodel_name\xadfinish_reason"
    b"\xbdlangchain_core.messages.human\xacHumanMessage\xa4type\xa5human"
    b"\xbclangchain_core.messages.tool\xabToolMessage\xa4type\xa4tool"
    b"\xactool_call_id\xa8artifact\xc0\xa6status\xa7success"
    b"\xbalangchain_core.messages.ai\xa9AIMessage\x89\xa7content"
    b"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa2ai\xa4name\xc0\xa2id\xd9$"
    b"\xaatool_calls\x91\x84\xa4name\xa4args\xa4type\xa9tool_call"
    b"\xb2invalid_tool_calls\x90\xaeusage_metadata\xc0\xb3model_validate_json"
    b"\xa6source\xa5input\xa6update\xa6source\xa4loop\xa4step\xa7parents\x80\xa6run_id"
    b"\xbdcounters_since_delta_snapshot\x81\xa8messages\xaels_integration\xa9langgraph"
    b"\xa1v\x04\xa2ts\xd9 +00:00\xa2id\xd9$\xb0channel_versions\xa9__start__"
    b"\xd9)0000000000000000000000000000000\xadversions_seen\xa9__input__\x80"
    b"\xb0updated_channels\xadpending_sends\x90branch:to:modelbranch:to:tools"
    b'"~__pregel_pull, ","messages","msgpack",{"n":}],["value:branch:to:","null",{"n":0}],'
    b'["checkpoint","msgpack",[[0,0,{"n":}]]],["versioned","",["value:messages","msgpack",',
    dict_type=zstandard.DICT_TYPE_RAWCONTENT,
)

# A large frame often repeats itself from far back: a delta channel's history holds the same files
# once for each subagent that returned them. This looks 4 MiB back, which bounds its memory too.
_FOR_LARGE_FRAMES = zstandard.ZstdCompressionParameters(
    compression_level=3, enable_ldm=True, window_log=22
)


class _Zstd(threading.local):
    """To make one of these costs as much as to use it on a patch, and threads cannot share them."""

    def __init__(self) -> None:
        self.thorough = zstandard.ZstdCompressor(6, dict_data=_PRIMER)
        self.quick = zstandard.ZstdCompressor(compression_params=_FOR_LARGE_FRAMES)
        self.decompressor = zstandard.ZstdDecompressor(dict_data=_PRIMER)


_zstd = _Zstd()


def check_size(what: str, size: int) -> None:
    if size > SIZE_LIMIT:
        raise PayloadTooLargeError(
            f"{what} would take {size:,} bytes, and the limit is {SIZE_LIMIT:,}. Keep large "
            "data outside the graph's state, and store a reference to it."
        )


def is_encrypted(sealed: bytes) -> bool:
    return sealed[:1] == _ENCRYPTED


@dataclass(frozen=True)
class Codec:
    serde: SerializerProtocol
    cipher: CipherProtocol | None = None
    previous: Codec | None = None  # during a rewrite, reads what this one cannot

    @classmethod
    def of(cls, serde: SerializerProtocol) -> Codec:
        # A subclass that overrides these methods is used whole, or its overrides would be skipped.
        kind, base = type(serde), EncryptedSerializer
        if (
            isinstance(serde, EncryptedSerializer)
            and kind.dumps_typed is base.dumps_typed
            and kind.loads_typed is base.loads_typed
        ):
            return cls(serde.serde, serde.cipher)
        return cls(serde)

    def dump(self, what: str, value: Any) -> Typed:
        """Serializes a value, and lets no half of a surrogate pair be replaced on the way."""
        try:
            kind, data = self._dump(what, value)
        except UnserializableError:
            if not surrogates.has_halves(value):
                raise
        else:
            # A subclass of `EncryptedSerializer` gives "msgpack+<cipher>", which hides any "?".
            is_suspect = b"?" in data if kind == "msgpack" else kind.startswith("msgpack")
            if not (is_suspect and surrogates.has_halves(value)):
                return kind, data
        return self._dump(what, surrogates.whole(what, value))

    def _dump(self, what: str, value: Any) -> Typed:
        try:
            kind, data = self.serde.dumps_typed(value)
        except Exception as error:
            raise UnserializableError(
                f"The serializer refused {what} ({type(error).__name__}): "
                f"{refusals.explain(self.serde, value)}"
            ) from error
        return kind, bytes(data)

    def load(self, typed: Typed) -> Any:
        try:
            return self.serde.loads_typed(typed)
        except Exception as error:
            if self.previous:
                return self.previous.load(typed)
            raise UndecodableError(
                f"The serializer cannot load a stored {brief(typed[0])} value "
                f"({type(error).__name__}). Pass the serde that it was written with."
            ) from error

    def converted(self, typed: Typed) -> Typed:
        """A stored value as this serializer would store it.

        Its bytes are kept if they can be, because loading turns a class that is not importable
        here into plain data.
        """
        if self.previous is None or self.previous.serde is self.serde:
            return typed
        try:
            value = self.serde.loads_typed(typed)
        except Exception:
            return self.dump("a stored value", self.previous.load(typed))
        again = self.dump("a stored value", value)
        return typed if again[0] == typed[0] else again

    def seal(self, what: str, tree: Any) -> bytes:
        frame = frames.pack(tree)
        check_size(what, len(frame))
        is_small = len(frame) < 128 * 1024
        compressed = (_zstd.thorough if is_small else _zstd.quick).compress(frame)
        del frame
        if self.cipher is None:
            return _COMPRESSED + compressed
        return _ENCRYPTED + frames.pack(self.cipher.encrypt(compressed))

    def unseal(self, sealed: bytes, values: Sequence[bytes] = ()) -> Any:
        if is_encrypted(sealed):
            return frames.unpack(_decompress(self._decrypt(sealed)), values)
        if sealed[:1] != _COMPRESSED:
            raise damaged("a blob is of no known kind")
        return frames.unpack(_decompress(memoryview(sealed)[1:]), values)

    def _decrypt(self, sealed: bytes) -> bytes:
        match frames.unpack_from(sealed, 1)[0]:
            case [str(name), bytes(ciphertext)]:
                pass
            case _:
                raise damaged("an encrypted blob is malformed")
        ciphers = [codec.cipher for codec in (self, self.previous) if codec and codec.cipher]
        if not ciphers:
            raise UndecodableError("The stored data is encrypted.", remedy=Remedy.USE_SAME_KEY)
        for cipher in ciphers:
            try:
                return cipher.decrypt(name, ciphertext)
            except Exception as error:
                failure = error
        raise UndecodableError(
            "The stored data cannot be decrypted.", remedy=Remedy.USE_SAME_KEY
        ) from failure


def _decompress(compressed: frames.Buffer) -> bytes:
    try:
        if 0 <= zstandard.frame_content_size(compressed) <= SIZE_LIMIT:
            return _zstd.decompressor.decompress(compressed)
    except zstandard.ZstdError:
        raise damaged("a blob cannot be decompressed") from None
    raise damaged("a blob claims an impossible size")
