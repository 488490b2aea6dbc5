/* Lets all ranks write ranges of an export's drafts, so that no page has two writers: NFS caches whole pages,
   and one node's copy of a shared page could wipe out another's bytes. A rank writes the pages that it fills
   alone. What it has of other pages, its edges, it sends to the one rank that writes each of them. */
#ifndef SHERD_LIB_CHECKPOINT_PAGE_WRITER_H
#define SHERD_LIB_CHECKPOINT_PAGE_WRITER_H

#include "lib/checkpoint/durable.h"
#include "mpi/group.h"
#include "offload/memory.h"

/* All zero is closed. An open one must not be moved. */
struct sherd_page_writer {
    const char *dir;
    struct sherd_group *group;
    struct sherd_ledger *ledger;
    int64_t page;
    int64_t most_bytes; /* of one append */

    /* Adjoining ranges are collected here. */
    struct sherd_region run;
    int run_file;
    int64_t run_offset, run_bytes;

    struct {
        int64_t header_bytes; /* set by the caller: rank 0 has written these */
        bool is_written;
    } * files;
    int file_count;
    struct sherd_output_file draft; /* one at a time */
    int open_file;
};

/* `group` is NULL for a process that writes alone. `page` is the largest page size of any rank. Close the
   writer even if this fails. */
int sherd_page_writer_open(struct sherd_page_writer *writer, const char *dir, int file_count,
                           struct sherd_group *group, int64_t page, int64_t buffer_bytes,
                           struct sherd_ledger *ledger);
void sherd_page_writer_close(struct sherd_page_writer *writer);

/* Sets *room to where the caller puts these bytes of a file, before its next call. */
int sherd_page_writer_append(struct sherd_page_writer *writer, int file, int64_t offset, int64_t size,
                             char **room);

/* (C) Writes what is left and makes it durable, unless `status` is a failure. Returns this rank's first
   failure. */
int sherd_page_writer_finish(struct sherd_page_writer *writer, int status);

#endif
