/* Code that is compiled for the emulator opens libraries through the stand-ins; see cublaslt.c. */
#pragma GCC system_header
#include_next <dlfcn.h>

#ifndef dlopen
void *vendor_dlopen(const char *path, int flags);
#define dlopen(path, flags) vendor_dlopen(path, flags)
#endif
