#include "lib/checkpoint/page_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/alloc.h"
#include "base/hash.h"
#include "lib/checkpoint/names.h"
#include "mpi/collective.h"

/* As it travels: all of an edge, or a piece if pages are large. */
struct edge {
    struct place {
        int64_t file, offset;
    } place;
    char bytes[SHERD_REQUEST_BYTES - sizeof(struct place)];
};

static bool has_company(const struct sherd_page_writer *writer)
{
    return writer->group && writer->group->ranks > 1;
}

/* ---- Files ---- */

/* Edges lead back and forth between the files, so those are synced only in the end. */
static int open_draft(struct sherd_page_writer *writer, int file)
{
    struct sherd_output_file *draft = &writer->draft;
    if (draft->is_open && writer->open_file == file)
        return 0;
    SHERD_TRY(sherd_output_close(draft, false, 0));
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
    writer->files[file].is_written = true;
    return sherd_output_write(&writer->draft, offset, bytes, size);
}

static int sync_drafts(struct sherd_page_writer *writer)
{
    /* Ranks that see different folders are told so, even if they have written nothing. */
    SHERD_TRY(writer->draft.is_open ? 0 : open_draft(writer, 0));
    for (int file = writer->file_count - 1; file >= 0; file--) {
        if (!writer->files[file].is_written)
            continue;
        SHERD_TRY(open_draft(writer, file));
        SHERD_TRY(sherd_output_close(&writer->draft, true, 0));
    }
    return 0;
}

/* ---- Edges ---- */

static int write_edge(void *writer, const struct sherd_request *request, struct sherd_reply *reply)
{
    (void)reply;
    struct place place;
    memcpy(&place, request->bytes, sizeof place);
    return write_bytes(writer, (int)place.file, place.offset, request->bytes + sizeof place,
                       request->size - (int64_t)sizeof place);
}

/* By a hash, since the edges of equal units are evenly spaced, and would otherwise meet on few ranks. */
static int writer_of(const struct sherd_page_writer *writer, int file, int64_t offset)
{
    int64_t page = offset / writer->page;
    if (page * writer->page < writer->files[file].header_bytes)
        return 0;
    return (int)(sherd_hash_int((uint64_t)file, page) % (uint64_t)writer->group->ranks);
}

static int put_edge(struct sherd_page_writer *writer, int file, struct sherd_range range, const char *bytes)
{
    if (sherd_range_size(range) == 0)
        return 0;
    int rank = writer_of(writer, file, range.first);
    if (rank == writer->group->rank)
        return write_bytes(writer, file, range.first, bytes, sherd_range_size(range));
    struct edge edge;
    for (int64_t at = range.first, size; at < range.end; at += size) {
        size = sherd_min(range.end - at, sizeof edge.bytes);
        edge.place = (struct place){file, at};
        memcpy(edge.bytes, bytes + (at - range.first), (size_t)size);
        SHERD_TRY(sherd_group_tell(writer->group, rank, &edge, (int64_t)sizeof edge.place + size));
    }
    return 0;
}

/* ---- Runs ---- */

/* A run that goes on keeps the start of its last page, which it may yet fill. */
static int flush(struct sherd_page_writer *writer, bool goes_on)
{
    int file = writer->run_file;
    char *bytes = writer->run.data;
    int64_t start = writer->run_offset, end = start + writer->run_bytes, first = start, last = end;
    if (has_company(writer)) {
        first = sherd_min(sherd_round_up(start, writer->page), end);
        last = sherd_max(end - end % writer->page, first);
        SHERD_TRY(put_edge(writer, file, (struct sherd_range){start, first}, bytes));
    }
    if (last > first) {
        SHERD_TRY(write_bytes(writer, file, first, bytes + (first - start), last - first));
        /* Otherwise all the work would be left to the final sync, which answers no other rank. */
        sync_file_range(writer->draft.descriptor, first, last - first, SYNC_FILE_RANGE_WRITE);
    }
    memmove(bytes, bytes + (last - start), (size_t)(end - last));
    writer->run_offset = last;
    writer->run_bytes = goes_on ? end - last : 0;
    return goes_on ? 0 : put_edge(writer, file, (struct sherd_range){last, end}, bytes);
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

/* ---- Opening and closing ---- */

int sherd_page_writer_open(struct sherd_page_writer *writer, const char *dir, int file_count,
                           struct sherd_group *group, int64_t page, int64_t buffer_bytes,
                           struct sherd_ledger *ledger)
{
    *writer = (struct sherd_page_writer){.dir = dir,
                                         .group = group,
                                         .ledger = ledger,
                                         .page = page,
                                         .most_bytes = buffer_bytes,
                                         .file_count = file_count};
    SHERD_TRY(SHERD_ALLOCATE(writer->files, file_count));
    if (has_company(writer))
        sherd_group_begin_service(group, (struct sherd_server){write_edge, .context = writer});
    return sherd_region_map(&writer->run, buffer_bytes + page, false, ledger);
}

int sherd_page_writer_finish(struct sherd_page_writer *writer, int status)
{
    status = status ? status : flush(writer, false);
    status = has_company(writer) ? sherd_group_end_service(writer->group, status) : status;
    /* NFS would keep a file that is deleted while it is open. */
    return sherd_output_close(&writer->draft, false, status ? status : sync_drafts(writer));
}

void sherd_page_writer_close(struct sherd_page_writer *writer)
{
    if (has_company(writer))
        sherd_group_drop_service(writer->group);
    sherd_output_close(&writer->draft, false, SHERD_ERR_STATE);
    sherd_region_unmap(&writer->run, writer->ledger);
    free(writer->files);
    *writer = (struct sherd_page_writer){0};
}
