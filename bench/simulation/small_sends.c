/* SimGrid lists all small messages in flight, to cancel them when it shuts down, and walks the whole list as
   each one ends. A direct exchange has one for each pair of nodes. This keeps them off the list, which
   changes no simulated time. */
#include <stdbool.h>
#include <stdlib.h>

#include "bench/simulation/preload.h"

#define DETACH  "_ZN7simgrid6kernel8activity8CommImpl6detachEv"
#define RELEASE "_ZN7simgrid6kernel8activity21intrusive_ptr_releaseEPNS1_12ActivityImplE"
#define INSERT  "_ZNSt8__detail15_List_node_base7_M_hookEPS0_"

void *detach(void *message) __asm__(DETACH);
void insert(void *entry, void *before) __asm__(INSERT);

static bool is_detaching;

void insert(void *entry, void *before)
{
    static __typeof__(insert) *real_insert;
    if (!real_insert)
        *(void **)&real_insert = sim_original(INSERT);
    if (is_detaching)
        free(entry);
    else
        real_insert(entry, before);
}

void *detach(void *message)
{
    static __typeof__(detach) *real_detach;
    static void (*release)(void *);
    if (!real_detach) {
        *(void **)&real_detach = sim_original(DETACH);
        *(void **)&release = sim_original(RELEASE);
    }
    is_detaching = true;
    real_detach(message);
    is_detaching = false;
    release(message); /* the entry's reference; the mailbox or the receiver has another */
    return message;
}
