/* emulator.h for programs that are linked for a real GPU. */
#include <stdio.h>
#include <stdlib.h>

#include "test/emulator/emulator.h"

struct emulator_settings emulator;

bool device_is_emulated(void)
{
    return false;
}

int64_t emulator_allocated_bytes(void)
{
    return 0;
}

int64_t emulator_waits(void)
{
    return 0;
}

bool emulator_is_device_address(const void *data)
{
    (void)data;
    return false;
}

static _Noreturn void refuse(const char *call)
{
    fprintf(stderr, "%s needs the emulator\n", call);
    abort();
}

void emulator_hold(void *stream)
{
    (void)stream;
    refuse(__func__);
}

void emulator_let_go(void)
{
    refuse(__func__);
}

void *emulator_translate(const void *data, int64_t bytes)
{
    (void)data;
    (void)bytes;
    refuse(__func__);
}
