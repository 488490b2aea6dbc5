/* NVIDIA's libraries, to code that is compiled for the emulator, are the program itself. */
#pragma GCC system_header
#include_next <dlfcn.h>

#ifndef dlopen
void *emulator_dlopen(const char *path, int flags);
#define dlopen(path, flags) emulator_dlopen(path, flags)
#endif
