#include "tools/order.h"

enum { ROUNDS = 8 };

/* MurmurHash3's finaliser. */
static uint64_t mix(uint64_t bits)
{
    bits = (bits ^ bits >> 33) * 0xff51afd7ed558ccdU;
    bits = (bits ^ bits >> 33) * 0xc4ceb9fe1a85ec53U;
    return bits ^ bits >> 33;
}

/* A Feistel network: for any key, a permutation of the numbers of 2 * half_bits bits. */
static uint64_t permute(uint64_t index, int half_bits, uint64_t key)
{
    uint64_t mask = ((uint64_t)1 << half_bits) - 1, left = index >> half_bits, right = index & mask;
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        uint64_t mixed = left ^ (mix(mix(key + round) ^ right) & mask);
        left = right;
        right = mixed;
    }
    return left << half_bits | right;
}

int64_t order_sample(struct order order, int64_t position)
{
    uint64_t samples = (uint64_t)order.samples;
    uint64_t epoch = (uint64_t)position / samples, index = (uint64_t)position % samples;
    if (order.sequential)
        return (int64_t)index;

    int half_bits = 2;
    while ((samples - 1) >> half_bits >> half_bits)
        half_bits++;
    uint64_t key = mix(mix((uint64_t)order.seed + 1) + epoch);
    /* Following a cycle until it is back in range permutes the range. */
    do
        index = permute(index, half_bits, key);
    while (index >= samples);
    return (int64_t)index;
}
