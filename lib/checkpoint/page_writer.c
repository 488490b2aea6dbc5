#include "lib/checkpoint/page_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/arith.h"
#include "lib/checkpoint/names.h"
#include "mpi/collective.h"

/* Its contents are edges, each followed by its bytes. */
struct parcel {
    int64_t bytes, is_last;
    char contents[];
};

struct edge {
    int64_t file, offset, size;
};

static struct parcel *parcel_of(const struct sherd_page_writer *writer)
{
    return (struct parcel *)(void *)writer->parcel.data;
}

static bool sends_edges(const struct sherd_page_writer *writer)
{
    return writer->group && writer->group->rank > 0;
}

int sherd_page_writer_open(struct sherd_page_writer *writer, const char *dir, struct sherd_group *group,
                           int64_t page, int64_t buffer_bytes, int buffers, struct sherd_ledger *ledger)
{
    *writer = (struct sherd_page_writer){
        .dir = dir, .group = group, .ledger = ledger, .page = page, .most_bytes = buffer_bytes};
    SHERD_TRY(sherd_region_map(&writer->run, buffer_bytes + page, false, ledger));
    if (!group || group->ranks == 1)
        return 0;
    return sherd_region_map(&writer->parcel, sherd_max((buffers - 2) * buffer_bytes, 2 * page), false,
                            ledger);
}

void sherd_page_writer_close(struct sherd_page_writer *writer)
{
    sherd_output_close(&writer->draft, false, SHERD_ERR_STATE);
    sherd_region_unmap(&writer->run, writer->ledger);
    /* After a stop, MPI may still touch the parcel. */
    if (!writer->group || !writer->group->status)
        sherd_region_unmap(&writer->parcel, writer->ledger);
    *writer = (struct sherd_page_writer){0};
}

/* ---- Files ---- */

/* Rank 0 goes back and forth between the files, so it syncs them only in the end. */
static int open_draft(struct sherd_page_writer *writer, int file)
{
    struct sherd_output_file *draft = &writer->draft;
    if (draft->is_open && writer->open_file == file)
        return 0;
    SHERD_TRY(sherd_output_close(draft, sends_edges(writer), 0));
    SHERD_TRY(sherd_join_path(draft->path, writer->dir, sherd_export_draft_name(file).text));
    draft->descriptor = open(draft->path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    if (draft->descriptor < 0)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot open %s, which all ranks must see", draft->path);
    draft->is_open = true;
    writer->open_file = file;
    return 0;
}

static int write_bytes(struct sherd_page_writer *writer, int file, int64_t offset, const char *bytes,
                       int64_t size)
{
    SHERD_TRY(open_draft(writer, file));
    return sherd_output_write(&writer->draft, offset, bytes, size);
}

/* ---- Edges ---- */

static int send_parcel(struct sherd_page_writer *writer, bool is_last)
{
    struct parcel *parcel = parcel_of(writer);
    parcel->is_last = is_last;
    SHERD_TRY(sherd_group_send(writer->group, parcel, sizeof *parcel, 0));
    SHERD_TRY(parcel->bytes > 0 ? sherd_group_send(writer->group, parcel->contents, parcel->bytes, 0) : 0);
    parcel->bytes = 0;
    return 0;
}

static int put_edge(struct sherd_page_writer *writer, struct edge edge, const char *bytes)
{
    struct parcel *parcel = parcel_of(writer);
    if (edge.size == 0)
        return 0;
    if (parcel->bytes + (int64_t)(sizeof *parcel + sizeof edge) + edge.size > writer->parcel.bytes)
        SHERD_TRY(send_parcel(writer, false));
    memcpy(parcel->contents + parcel->bytes, &edge, sizeof edge);
    memcpy(parcel->contents + parcel->bytes + sizeof edge, bytes, (size_t)edge.size);
    parcel->bytes += (int64_t)sizeof edge + edge.size;
    return 0;
}

static int write_parcel(struct sherd_page_writer *writer)
{
    const struct parcel *parcel = parcel_of(writer);
    struct edge edge;
    for (const char *at = parcel->contents; at < parcel->contents + parcel->bytes; at += edge.size) {
        memcpy(&edge, at, sizeof edge);
        at += sizeof edge;
        SHERD_TRY(write_bytes(writer, (int)edge.file, edge.offset, at, edge.size));
    }
    return 0;
}

/* After a failure it goes on receiving, since the others go on sending. */
static int receive_parcels(struct sherd_page_writer *writer, int status)
{
    struct parcel *parcel = parcel_of(writer);
    for (int rank = 1; writer->group && rank < writer->group->ranks; rank += parcel->is_last != 0) {
        SHERD_TRY(sherd_group_receive(writer->group, parcel, sizeof *parcel, rank));
        SHERD_TRY(parcel->bytes > 0
                      ? sherd_group_receive(writer->group, parcel->contents, parcel->bytes, rank)
                      : 0);
        status = status ? status : write_parcel(writer);
    }
    return status;
}

/* ---- Runs ---- */

/* A run that goes on keeps the start of its last page, which it may yet fill. */
static int flush(struct sherd_page_writer *writer, bool goes_on)
{
    int file = writer->run_file;
    char *bytes = writer->run.data;
    int64_t start = writer->run_offset, end = start + writer->run_bytes, first = start, last = end;
    if (sends_edges(writer)) {
        first = sherd_min(sherd_round_up(start, writer->page), end);
        last = sherd_max(end - end % writer->page, first);
        SHERD_TRY(put_edge(writer, (struct edge){file, start, first - start}, bytes));
    }
    if (last > first) {
        SHERD_TRY(write_bytes(writer, file, first, bytes + (first - start), last - first));
        /* Otherwise all the work would be left to the final sync, which answers no other rank. */
        sync_file_range(writer->draft.descriptor, first, last - first, SYNC_FILE_RANGE_WRITE);
    }
    memmove(bytes, bytes + (last - start), (size_t)(end - last));
    writer->run_offset = last;
    writer->run_bytes = goes_on ? end - last : 0;
    return goes_on ? 0 : put_edge(writer, (struct edge){file, last, end - last}, bytes);
}

int sherd_page_writer_append(struct sherd_page_writer *writer, int file, int64_t offset, int64_t size,
                             char **room)
{
    bool goes_on = file == writer->run_file && offset == writer->run_offset + writer->run_bytes;
    if (!goes_on || writer->run_bytes + size > writer->run.bytes)
        SHERD_TRY(flush(writer, goes_on));
    writer->run_file = file;
    writer->run_offset = offset - writer->run_bytes;
    *room = writer->run.data + writer->run_bytes;
    writer->run_bytes += size;
    return 0;
}

int sherd_page_writer_finish(struct sherd_page_writer *writer, int file_count, int status)
{
    status = status ? status : flush(writer, false);
    if (sends_edges(writer)) {
        /* Ranks that see different folders are told so, even if they have only edges. */
        status = status || writer->draft.is_open ? status : open_draft(writer, 0);
        status = sherd_output_close(&writer->draft, true, status);
        SHERD_TRY(send_parcel(writer, true));
        return status;
    }
    SHERD_TRY(receive_parcels(writer, status));
    for (int file = file_count - 1; file >= 0; file--) {
        SHERD_TRY(open_draft(writer, file));
        SHERD_TRY(sherd_output_close(&writer->draft, true, 0));
    }
    return 0;
}
