/* What must hold for any input. `make check` tries seeded mutations, and `make fuzz-config` runs libFuzzer.
 */
#ifndef SHERD_TEST_CONFIG_FUZZ_TARGET_H
#define SHERD_TEST_CONFIG_FUZZ_TARGET_H

#include <stddef.h>
#include <stdint.h>

enum fuzz_outcome { FUZZ_UNREADABLE, FUZZ_REFUSED, FUZZ_RESOLVED, FUZZ_BROKEN };

/* The input is a config, which "@key=value" may follow as an override. FUZZ_BROKEN is a bug. */
enum fuzz_outcome fuzz_config(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
