/* Hashes for comparing and for seeding; not for tables that face hostile keys. Their values are part of what
   sherd_init_random promises, so they never change. */
#ifndef SHERD_BASE_HASH_H
#define SHERD_BASE_HASH_H

#include <stdint.h>
#include <string.h>

#define SHERD_GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

/* The finaliser of SplitMix64. GPUs draw random weights with it too. */
#ifdef __CUDACC__
__host__ __device__
#endif
    static inline uint64_t
    sherd_mix(uint64_t x)
{
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

static inline uint64_t sherd_hash_int(uint64_t hash, int64_t value)
{
    return sherd_mix(sherd_mix(hash + SHERD_GOLDEN_RATIO) ^ (uint64_t)value);
}

static inline uint64_t sherd_bits_of_real(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double sherd_real_from_bits(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint64_t sherd_hash_real(uint64_t hash, double value)
{
    return sherd_hash_int(hash, (int64_t)sherd_bits_of_real(value));
}

static inline uint64_t sherd_hash_text(uint64_t hash, const char *text)
{
    for (; text && *text; text++)
        hash = sherd_hash_int(hash, (unsigned char)*text);
    return hash;
}

#endif
