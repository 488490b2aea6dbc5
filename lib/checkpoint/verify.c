#include "lib/checkpoint/verify.h"

#include "base/alloc.h"
#include "base/fp_env.h"
#include "lib/checkpoint/checksum.h"
#include "lib/checkpoint/extent_reader.h"
#include "lib/checkpoint/shard.h"

static int verify_shard(const struct sherd_manifest *manifest, int number, struct sherd_storage *storage,
                        XXH3_state_t *hash)
{
    const struct sherd_shard_record *record = &manifest->shards[number];
    struct sherd_extent whole = {.shard = number, .bytes = {0, record->bytes}};
    struct sherd_extent_reader reader = {0};
    struct sherd_shard shard;
    int status = sherd_shard_open(&shard, manifest, number);
    if (!status)
        status = sherd_extent_reader_open(&reader, manifest, (struct sherd_extents){&whole, 1}, storage);
    XXH3_64bits_reset(hash);
    for (int64_t left = record->bytes, part; !status && (part = left) > 0; left -= part) {
        const char *bytes;
        if (!(status = sherd_extent_reader_lend(&reader, &bytes, &part)))
            XXH3_64bits_update(hash, bytes, (size_t)part);
    }
    if (!status && XXH3_64bits_digest(hash) != record->checksum)
        status = SHERD_FAIL(SHERD_ERR_FORMAT, "the shard %s is damaged: it does not match its checksum",
                            shard.file.path);
    sherd_extent_reader_close(&reader);
    sherd_shard_close(&shard);
    return status;
}

int sherd_verify_shards(const struct sherd_manifest *manifest, struct sherd_storage *storage)
{
    XXH3_state_t *hash = XXH3_createState();
    int status = hash ? 0 : SHERD_OUT_OF_MEMORY();
    for (int64_t number = storage ? storage->plan->rank : 0; !status && number < manifest->shard_count;
         number += storage ? storage->plan->ranks : 1)
        status = verify_shard(manifest, (int)number, storage, hash);
    XXH3_freeState(hash);
    return status;
}

int sherd_checkpoint_verify(const sherd_checkpoint *checkpoint)
{
    SHERD_TRY(sherd_check_pointer(checkpoint, "checkpoint"));
    struct sherd_extents extents = {0};
    int status = sherd_find_all_extents(&checkpoint->manifest, true, &extents);
    free(extents.items);
    SHERD_TRY(status);
    fenv_t callers;
    sherd_fp_enter(&callers);
    status = sherd_verify_shards(&checkpoint->manifest, NULL);
    sherd_fp_leave(&callers);
    return status;
}
