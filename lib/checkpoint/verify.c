#include "lib/checkpoint/verify.h"

#include "base/alloc.h"
#include "base/fp_env.h"
#include "lib/checkpoint/checksum.h"
#include "lib/checkpoint/extent_reader.h"
#include "lib/checkpoint/shard.h"

static int hash_file(struct sherd_extent_reader *reader, int64_t size, XXH3_state_t *hash)
{
    XXH3_64bits_reset(hash);
    while (size > 0) {
        const char *bytes;
        int64_t part = size;
        SHERD_TRY(sherd_extent_reader_lend(reader, &bytes, &part));
        XXH3_64bits_update(hash, bytes, (size_t)part);
        size -= part;
    }
    return 0;
}

static int verify_shard(const struct sherd_checkpoint *checkpoint, int number, struct sherd_storage *storage,
                        XXH3_state_t *hash)
{
    const struct sherd_shard_record *record = &checkpoint->manifest.shards[number];
    struct sherd_extent whole = {.shard = number, .bytes = {0, record->bytes}};
    struct sherd_extent_reader reader = {0};
    struct sherd_shard shard;
    int status = sherd_shard_open(&shard, checkpoint->folder, &checkpoint->manifest, number);
    if (!status)
        status = sherd_extent_reader_open(&reader, checkpoint, (struct sherd_extents){&whole, 1}, storage);
    if (!status)
        status = hash_file(&reader, record->bytes, hash);
    if (!status && XXH3_64bits_digest(hash) != record->checksum)
        status = SHERD_FAIL(SHERD_ERR_FORMAT, "the shard %s is damaged: it does not match its checksum",
                            shard.file.path);
    sherd_extent_reader_close(&reader);
    sherd_shard_close(&shard);
    return status;
}

int sherd_verify_shards(const struct sherd_checkpoint *checkpoint, struct sherd_storage *storage)
{
    XXH3_state_t *hash = XXH3_createState();
    int status = hash ? 0 : SHERD_OUT_OF_MEMORY();
    for (int64_t number = storage ? storage->plan->rank : 0;
         !status && number < checkpoint->manifest.shard_count; number += storage ? storage->plan->ranks : 1)
        status = verify_shard(checkpoint, (int)number, storage, hash);
    XXH3_freeState(hash);
    return status;
}

static int check_completeness(const struct sherd_checkpoint *checkpoint)
{
    const struct sherd_manifest *manifest = &checkpoint->manifest;
    struct sherd_demands demands = {.count = manifest->tensor_count};
    SHERD_TRY(SHERD_ALLOCATE(demands.items, demands.count));
    for (int i = 0; i < demands.count; i++)
        demands.items[i] =
            (struct sherd_demand){i, !manifest->tensors[i].frozen, {0, manifest->tensors[i].count}, i};
    for (int field = 1; field < manifest->field_count; field++)
        demands.delays[field] = 1;
    struct sherd_extents extents;
    int status = sherd_find_extents(checkpoint, &demands, NULL, &extents);
    free(extents.items);
    free(demands.items);
    return status;
}

int sherd_checkpoint_verify(const sherd_checkpoint *checkpoint)
{
    SHERD_TRY(sherd_check_pointer(checkpoint, "checkpoint"));
    SHERD_TRY(check_completeness(checkpoint));
    fenv_t callers;
    sherd_fp_enter(&callers);
    int status = sherd_verify_shards(checkpoint, NULL);
    sherd_fp_leave(&callers);
    return status;
}
