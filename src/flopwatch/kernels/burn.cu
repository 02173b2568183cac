// The burn's operands, its bit-for-bit comparison, and its memory test.
// Arrays are pairs of 64-bit words, whatever their dtype. flopwatch/burn/host.py is the CPU's form.

typedef unsigned long long Word;

#define FOR_EACH_PAIR(i, pairs) \
    for (Word i = Word(blockIdx.x) * blockDim.x + threadIdx.x; i < pairs; i += Word(gridDim.x) * blockDim.x)

// How many elements differ, and one word that holds some of them.
struct Mismatch {
    Word count, index, got, expected;

    __device__ void compare(Word at, Word found, Word wanted, int element_bits) {
        const Word flipped = found ^ wanted;
        if (!flipped) return;
        if (!count) index = at, got = found, expected = wanted;
        const Word element = ~0ull >> (64 - element_bits);
        for (int shift = 0; shift < 64; shift += element_bits) count += (flipped >> shift & element) != 0;
    }

    // The first thread to arrive supplies the example.
    __device__ void add_to(Mismatch* total) const {
        if (count && atomicAdd(&total->count, count) == 0) {
            total->index = index, total->got = got, total->expected = expected;
        }
    }
};

// SplitMix64.
__device__ __forceinline__ Word random_word(Word counter) {
    Word x = counter * 0x9e3779b97f4a7c15ull;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
}

// The bits in `mask` are random, and the others are those of `fixed`.
extern "C" __global__ void flopwatch_randomize(ulonglong2* array, Word pairs, Word seed, Word mask, Word fixed) {
    FOR_EACH_PAIR(i, pairs) {
        const Word counter = seed + 2 * i;
        array[i] = {(random_word(counter) & mask) | fixed, (random_word(counter + 1) & mask) | fixed};
    }
}

// Then poisons `answer`, so that a product which writes nothing is wrong.
extern "C" __global__ void flopwatch_compare(
    ulonglong2* answer, const ulonglong2* expected, Word pairs, Word element_bits, Mismatch* total
) {
    Mismatch own = {};
    FOR_EACH_PAIR(i, pairs) {
        const ulonglong2 found = answer[i], wanted = expected[i];
        own.compare(2 * i, found.x, wanted.x, element_bits);
        own.compare(2 * i + 1, found.y, wanted.y, element_bits);
        answer[i] = {~0ull, ~0ull};
    }
    own.add_to(total);
}

// Word j of a pattern is first + j * step. Checks the old pattern, unless its step is 0, and writes the new.
extern "C" __global__ void flopwatch_repattern(
    ulonglong2* block, Word pairs, Word old_first, Word old_step, Word first, Word step, Mismatch* total
) {
    Mismatch own = {};
    FOR_EACH_PAIR(i, pairs) {
        const Word j = 2 * i;
        if (old_step) {
            const ulonglong2 found = block[i];
            own.compare(j, found.x, old_first + j * old_step, 64);
            own.compare(j + 1, found.y, old_first + (j + 1) * old_step, 64);
        }
        block[i] = {first + j * step, first + (j + 1) * step};
    }
    own.add_to(total);
}
