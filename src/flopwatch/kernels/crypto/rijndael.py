"""The S-box and the key schedule of FIPS 197."""

import functools


def _double(byte: int) -> int:
    return byte << 1 ^ (byte >> 7) * 0x11B


def rounds(key_length: int) -> int:
    return key_length // 4 + 6


@functools.cache
def sbox() -> bytes:
    powers = [1]  # of 3, which generates the field
    while len(powers) < 255:
        powers.append(powers[-1] ^ _double(powers[-1]))
    inverses = {power: powers[-exponent] for exponent, power in enumerate(powers)}

    def affine(x: int) -> int:
        spread = x ^ x << 1 ^ x << 2 ^ x << 3 ^ x << 4
        return (spread ^ spread >> 8 ^ 0x63) & 0xFF

    return bytes(affine(inverses.get(byte, 0)) for byte in range(256))


def round_keys(key: bytes) -> list[bytes]:
    schedule, constant = bytearray(key), 1
    while len(schedule) < 16 * (rounds(len(key)) + 1):
        word, place = schedule[-4:], len(schedule) % len(key)
        if place == 0:
            word = (word[1:] + word[:1]).translate(sbox())
            word[0] ^= constant
            constant = _double(constant)
        elif place == 16 and len(key) == 32:
            word = word.translate(sbox())
        earlier = schedule[-len(key) :][:4]
        schedule += bytes(a ^ b for a, b in zip(word, earlier, strict=True))
    return [bytes(schedule[at : at + 16]) for at in range(0, len(schedule), 16)]
