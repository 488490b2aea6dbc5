#include "lib/checkpoint/export.h"

#include <unistd.h>

#include "base/pages.h"
#include "lib/checkpoint/export_folder.h"
#include "lib/checkpoint/presence.h"
#include "lib/checkpoint/slice_reader.h"
#include "lib/plan/file_buffers.h"

static int list_tensors(struct sherd_export *files, const struct sherd_model *model)
{
    for (const struct sherd_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++)
        SHERD_TRY(sherd_export_add(files, tensor->name, tensor->type, tensor->ndim, tensor->shape));
    return 0;
}

static int prepare(struct sherd_export *files, const struct sherd_contents *contents, int64_t page)
{
    SHERD_TRY(list_tensors(files, contents->context->model));
    SHERD_TRY(sherd_export_lay_out(files));
    SHERD_TRY(sherd_export_open_pages(files, contents->context->group, page,
                                      sherd_plan_file_stream(contents->context->plan).slot_bytes,
                                      &contents->storage->ledger));
    if (contents->context->plan->rank > 0)
        return 0;
    SHERD_TRY(sherd_check_destination(files));
    return sherd_export_create_drafts(files);
}

static int put_fragments(struct sherd_export *files, struct sherd_slice_reader *reader,
                         struct sherd_group *group)
{
    struct sherd_wait wait = {0};
    for (const struct sherd_fragment *fragment = &reader->current; fragment->member;) {
        const char *values;
        SHERD_TRY(sherd_slice_reader_poll(reader, &values));
        if (values) {
            SHERD_TRY(sherd_export_put(files, fragment->member->tensor, fragment->elements.first,
                                       sherd_range_size(fragment->elements), sherd_fragment_type(fragment),
                                       values));
            sherd_slice_reader_next(reader);
        }
        SHERD_TRY(values ? sherd_stay_present(group) : sherd_group_wait(group, &wait));
    }
    return 0;
}

static int put_own_slices(struct sherd_export *files, const struct sherd_contents *contents)
{
    struct sherd_slice_reader reader;
    int status = sherd_slice_reader_open(&reader, contents->storage);
    sherd_slice_reader_start(
        &reader, sherd_first_fragment(contents->context->plan, contents->order, SHERD_ALL_PIECES, false));
    if (!status)
        status = put_fragments(files, &reader, contents->context->group);
    sherd_slice_reader_close(&reader);
    return sherd_page_writer_finish(&files->pages, status);
}

static int commit(const struct sherd_export *files, const struct sherd_contents *contents)
{
    const char *source = contents->user_data->source_folder;
    if (source && access(source, F_OK) != 0)
        sherd_logf(contents->context->logger, SHERD_LOG_WARNING,
                   "%s is gone, so its tokenizer is not exported", source);
    return sherd_commit_export(files);
}

static int write_together(struct sherd_export *files, const struct sherd_contents *contents)
{
    struct sherd_group *group = contents->context->group;
    int page = (int)sherd_page_size();
    SHERD_TRY(sherd_group_max(group, &page));
    SHERD_TRY(sherd_agreed(group, prepare(files, contents, page)));
    SHERD_TRY(sherd_agreed(group, put_own_slices(files, contents)));
    return sherd_agreed(group, group->rank == 0 ? commit(files, contents) : 0);
}

int sherd_export_contents(const struct sherd_contents *contents, const char *dir, int type,
                          int64_t file_bytes, int *verdict)
{
    struct sherd_group *group = contents->context->group;
    struct sherd_export files = {dir, type, file_bytes, contents->user_data,
                                 .kernels = contents->context->kernels};
    SHERD_TRY(sherd_storage_quiesce(contents->storage));
    *verdict = write_together(&files, contents);
    sherd_export_free(&files);
    SHERD_TRY(sherd_group_status(group));
    if (*verdict && group->rank == 0)
        sherd_delete_export_drafts(dir);
    return sherd_group_barrier(group);
}

int sherd_check_export_of(const struct sherd_model *model, const struct sherd_user_data *data,
                          const char *dir)
{
    struct sherd_export files = {.dir = dir, .type = SHERD_F32, .user_data = data};
    int status = list_tensors(&files, model);
    if (!status)
        status = sherd_check_destination(&files);
    sherd_export_free(&files);
    return status;
}
