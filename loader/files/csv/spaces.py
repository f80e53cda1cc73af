"""Removes the spaces around cells before they are parsed, so that types, nulls and text all go without."""

import numpy as np

from loader.jit import Pointer, inline, kernel, pointer

_SPACE, _QUOTE = b' "'
# What a byte does outside quotes.
_PLAIN, _ENDS_CELL, _ESCAPES = range(3)


def trimmed(data: bytes, separator: str, escape: str | None) -> bytes:
    """Whole rows, less the spaces at each end of a cell, inside or outside its quotes."""
    if separator == " " or b" " not in data:
        return data
    roles = np.full(256, _PLAIN, np.uint8)
    roles[list((escape or "").encode())] = _ESCAPES
    roles[list(f"\r\n{separator}".encode())] = _ENDS_CELL
    # The line ends stop the kernel's loops, even if the last byte escapes the first of them.
    text = np.frombuffer(data + b"\n\n", np.uint8)
    out = np.empty_like(text)
    return out[: _trim(text, len(data), roles, out)].tobytes()


@kernel
def _trim(data: np.ndarray, size: int, byte_roles: np.ndarray, result: np.ndarray) -> int:
    """Copy the first `size` bytes a cell at a time, and return the result's length."""
    text, roles, out = pointer(data, 0), pointer(byte_roles, 0), pointer(result, 0)
    i = n = np.int64(0)
    while i <= size:
        i = _past_spaces(text, i)
        if text[i] == _QUOTE:
            i, n = _copy_quoted(text, i, size, roles, out, n)
        kept = n
        while True:
            byte = text[i]
            out[n] = byte
            if roles[byte] == _PLAIN:
                i, n = i + 1, n + 1
            elif roles[byte] == _ESCAPES:
                out[n + 1] = text[i + 1]
                i, n, kept = i + 2, n + 2, n + 2
            else:
                break
        n = _before_spaces(out, n, kept)
        out[n] = byte
        i, n = i + 1, n + 1
    return int(n - (i - size))


@inline
def _copy_quoted(text: Pointer, i: int, size: int, roles: Pointer, out: Pointer, n: int) -> tuple[int, int]:
    """Copy from an opening quote to the closing one. Returns the next places to read and to write."""
    out[n] = _QUOTE
    i, n, kept = _past_spaces(text, i + 1), n + 1, n + 1
    while i < size:
        byte = text[i]
        if roles[byte] == _ESCAPES or (byte == _QUOTE and text[i + 1] == _QUOTE):
            out[n], out[n + 1] = byte, text[i + 1]
            i, n, kept = i + 2, n + 2, n + 2
        elif byte == _QUOTE:
            if roles[text[_past_spaces(text, i + 1)]] == _ENDS_CELL:
                n = _before_spaces(out, n, kept)
            out[n] = _QUOTE
            return i + 1, n + 1
        else:
            out[n] = byte
            i, n = i + 1, n + 1
    return i, n


@inline
def _past_spaces(text: Pointer, i: int) -> int:
    while text[i] == _SPACE:
        i += 1
    return i


@inline
def _before_spaces(text: Pointer, end: int, start: int) -> int:
    while end > start and text[end - 1] == _SPACE:
        end -= 1
    return end
