#include "lib/checkpoint/export.h"

#include <unistd.h>

#include "base/pages.h"
#include "lib/checkpoint/export_folder.h"
#include "lib/checkpoint/presence.h"
#include "lib/checkpoint/slice_reader.h"
#include "lib/checkpoint/tokenizer_files.h"
#include "lib/plan/file_buffers.h"
#include "mpi/collective.h"

static struct sherd_model_facts facts_of(const struct sherd_user_data *data)
{
    const struct sherd_user_value *config = sherd_user_data_find(data, SHERD_MODEL_CONFIG);
    const struct sherd_user_value *hashes = sherd_user_data_find(data, SHERD_TOKENIZER_HASHES);
    return (struct sherd_model_facts){.config = config ? config->bytes : NULL,
                                      .config_size = config ? config->size : 0,
                                      .hashes = hashes ? hashes->bytes : NULL,
                                      .hashes_size = hashes ? hashes->size : 0,
                                      .source = data->source_folder};
}

static int list_tensors(struct sherd_export *files, const struct sherd_model *model)
{
    for (const struct sherd_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++)
        SHERD_TRY(sherd_export_add(files, tensor->name, tensor->type, tensor->ndim, tensor->shape));
    return 0;
}

static int prepare(struct sherd_export *files, const struct sherd_contents *contents, int64_t file_bytes,
                   int64_t page)
{
    SHERD_TRY(list_tensors(files, contents->context->model));
    SHERD_TRY(sherd_export_lay_out(files, file_bytes));
    struct sherd_stream_plan buffers = sherd_plan_file_stream(contents->context->plan);
    SHERD_TRY(sherd_page_writer_open(&files->pages, files->dir, contents->context->group, page,
                                     buffers.slot_bytes, buffers.slots, &contents->storage->ledger));
    if (contents->context->plan->rank > 0)
        return 0;
    SHERD_TRY(sherd_check_destination(files, facts_of(contents->user_data)));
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
    return sherd_page_writer_finish(&files->pages, files->file_count, status);
}

static int commit(const struct sherd_export *files, const struct sherd_contents *contents)
{
    struct sherd_model_facts facts = facts_of(contents->user_data);
    if (facts.source && access(facts.source, F_OK) != 0)
        sherd_logf(contents->context->logger, SHERD_LOG_WARNING,
                   "%s is gone, so its tokenizer is not exported", facts.source);
    return sherd_commit_export(files, facts);
}

static int write_files(struct sherd_export *files, const struct sherd_contents *contents, int64_t file_bytes,
                       int *verdict)
{
    struct sherd_group *group = contents->context->group;
    SHERD_TRY(sherd_storage_quiesce(contents->storage));
    int page = (int)sherd_page_size();
    SHERD_TRY(sherd_group_max(group, &page));
    SHERD_TRY(sherd_group_agree(group, prepare(files, contents, file_bytes, page), verdict));
    if (!*verdict)
        SHERD_TRY(sherd_group_agree(group, put_own_slices(files, contents), verdict));
    if (!*verdict)
        SHERD_TRY(sherd_group_agree(group, group->rank == 0 ? commit(files, contents) : 0, verdict));
    if (*verdict && group->rank == 0)
        sherd_delete_export_drafts(files->dir);
    return sherd_group_barrier(group);
}

int sherd_export_contents(const struct sherd_contents *contents, const char *dir, int type,
                          int64_t file_bytes, int *verdict)
{
    struct sherd_export files = {.dir = dir, .type = type, .kernels = contents->context->kernels};
    int status = write_files(&files, contents, file_bytes, verdict);
    sherd_export_free(&files);
    return status;
}

int sherd_check_export_of(const struct sherd_model *model, const struct sherd_user_data *data,
                          const char *dir)
{
    struct sherd_export files = {.dir = dir, .type = SHERD_F32};
    int status = list_tensors(&files, model);
    if (!status)
        status = sherd_check_destination(&files, facts_of(data));
    sherd_export_free(&files);
    return status;
}
