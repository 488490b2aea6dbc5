#include "lib/optim/event_file.h"

#include <string.h>

#include "base/hash.h"

/* A field's key is its number in TensorFlow's event.proto or summary.proto, and how it is encoded. */
enum { VARINT = 0, FIXED64 = 1, SIZED = 2, FIXED32 = 5 };
enum {
    EVENT_TIME = 1 << 3 | FIXED64,
    EVENT_STEP = 2 << 3 | VARINT,
    EVENT_VERSION = 3 << 3 | SIZED,
    EVENT_SUMMARY = 5 << 3 | SIZED,
    EVENT_SESSION = 7 << 3 | SIZED,
    SUMMARY_VALUE = 1 << 3 | SIZED,
    VALUE_TAG = 1 << 3 | SIZED,
    VALUE_SCALAR = 2 << 3 | FIXED32,
    SESSION_STATUS = 1 << 3 | VARINT
};
enum { STATUS_START = 1 };

static void put_fixed(struct sherd_event *event, uint64_t value, int size)
{
    for (int i = 0; i < size; i++)
        event->bytes[event->size++] = (unsigned char)(value >> 8 * i);
}

static void put_varint(struct sherd_event *event, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        put_fixed(event, value | 0x80, 1);
    put_fixed(event, value, 1);
}

static void put_bytes(struct sherd_event *event, const void *bytes, size_t size)
{
    memcpy(event->bytes + event->size, bytes, size);
    event->size += size;
}

static void put_sized(struct sherd_event *event, unsigned key, const void *bytes, size_t size)
{
    put_varint(event, key);
    put_varint(event, size);
    put_bytes(event, bytes, size);
}

/* CRC-32C, rotated and offset as the framing demands. */
static uint32_t checksum(const struct sherd_event *part)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < part->size; i++) {
        crc ^= part->bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78U : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xa282ead8U;
}

static struct sherd_event record(double time, int64_t step, unsigned key, const void *bytes, size_t size)
{
    struct sherd_event message = {0}, framed = {0};
    put_varint(&message, EVENT_TIME);
    put_fixed(&message, sherd_bits_of_real(time), 8);
    if (step) {
        put_varint(&message, EVENT_STEP);
        put_varint(&message, (uint64_t)step);
    }
    put_sized(&message, key, bytes, size);

    put_fixed(&framed, message.size, 8);
    put_fixed(&framed, checksum(&framed), 4);
    put_bytes(&framed, message.bytes, message.size);
    put_fixed(&framed, checksum(&message), 4);
    return framed;
}

struct sherd_event sherd_version_event(double time)
{
    static const char version[] = "brain.Event:2";
    return record(time, 0, EVENT_VERSION, version, strlen(version));
}

struct sherd_event sherd_start_event(double time, int64_t step)
{
    static const unsigned char session[] = {SESSION_STATUS, STATUS_START};
    return record(time, step, EVENT_SESSION, session, sizeof session);
}

struct sherd_event sherd_scalar_event(double time, int64_t step, const char *tag, double value)
{
    uint32_t bits;
    memcpy(&bits, &(float){(float)value}, sizeof bits);
    struct sherd_event entry = {0}, summary = {0};
    put_sized(&entry, VALUE_TAG, tag, strnlen(tag, SHERD_LONGEST_EVENT_TAG));
    put_varint(&entry, VALUE_SCALAR);
    put_fixed(&entry, bits, 4);
    put_sized(&summary, SUMMARY_VALUE, entry.bytes, entry.size);
    return record(time, step, EVENT_SUMMARY, summary.bytes, summary.size);
}
