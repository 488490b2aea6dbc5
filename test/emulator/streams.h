#ifndef SHERD_TEST_EMULATOR_STREAMS_H
#define SHERD_TEST_EMULATOR_STREAMS_H

/* The host waits for all of that GPU's work. */
void emulator_drain(int gpu);

#endif
