#define _GNU_SOURCE
#include <stdint.h>

#include "calls.h"

extern const char *const warplab_python, *const warplab_nvidias_runtime;

/* Hands a call's arguments to warplab, follows its orders, and returns the result. */
uintptr_t warplab_forward(const char *name, int is_per_thread, const void *arguments, size_t size);
void warplab_watch_signals(void);
int warplab_is_forwarding(void);
