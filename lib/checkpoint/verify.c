#include "lib/checkpoint/verify.h"

#include "base/alloc.h"
#include "base/fp_env.h"
#include "lib/checkpoint/checksum.h"
#include "lib/checkpoint/extent_reader.h"
#include "lib/checkpoint/shard.h"
#include "lib/checkpoint/share.h"

/* One shard must go on where another ends. NULL stands for the start or the end of all. Ranges that the
   manifest lists were checked with it. */
static int check_seam(const struct sherd_manifest *manifest, const struct sherd_shard *below,
                      const struct sherd_shard *above)
{
    for (int i = 0; i < manifest->tensor_count; i++) {
        const struct sherd_saved_tensor *tensor = &manifest->tensors[i];
        int64_t end = below ? below->ranges[i].end : 0,
                first = above ? above->ranges[i].first : tensor->count;
        if (tensor->has_listed_ranges || end == first)
            continue;
        if (below && end > first)
            return SHERD_FAIL(SHERD_ERR_FORMAT,
                              "%s is damaged: its range of tensor \"%s\" overlaps another shard's",
                              below->file.path, tensor->name);
        return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: no shard has element %lld of tensor \"%s\"",
                          manifest->folder, (long long)end, tensor->name);
    }
    return 0;
}

static int check_seams(const struct sherd_shard *shard)
{
    const struct sherd_manifest *manifest = shard->manifest;
    struct sherd_shard next = {0};
    bool is_last = shard->number + 1 == manifest->shard_count;
    int status = is_last ? 0 : sherd_shard_open(&next, manifest, shard->number + 1);
    if (!status)
        status = check_seam(manifest, shard, is_last ? NULL : &next);
    sherd_shard_close(&next);
    return status || shard->number > 0 ? status : check_seam(manifest, NULL, shard);
}

static int verify_shard(const struct sherd_manifest *manifest, int number, struct sherd_storage *storage,
                        XXH3_state_t *hash)
{
    const struct sherd_shard_record *record = &manifest->shards[number];
    struct sherd_extent whole = {.shard = number, .bytes = {0, record->bytes}};
    struct sherd_extent_reader reader = {0};
    struct sherd_shard shard;
    int status = sherd_shard_open(&shard, manifest, number);
    if (!status)
        status = sherd_extent_reader_open(&reader, manifest, (struct sherd_extents){&whole, 1}, storage,
                                          SHERD_FILE_SLOTS);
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
    if (!status)
        status = check_seams(&shard);
    sherd_shard_close(&shard);
    return status;
}

int sherd_verify_shards(const struct sherd_manifest *manifest, struct sherd_storage *storage)
{
    XXH3_state_t *hash = XXH3_createState();
    int status = hash ? 0 : SHERD_OUT_OF_MEMORY();
    struct sherd_shard_share share = sherd_share_of(manifest, storage ? storage->context : NULL);
    for (int run = 0; run < manifest->shard_count; run += share.run)
        for (int number = run + share.first; !status && number < run + share.end; number++)
            status = verify_shard(manifest, number, storage, hash);
    XXH3_freeState(hash);
    return status;
}

int sherd_checkpoint_verify(const sherd_checkpoint *checkpoint)
{
    SHERD_TRY(sherd_check_pointer(checkpoint, "checkpoint"));
    fenv_t callers;
    sherd_fp_enter(&callers);
    int status = sherd_verify_shards(&checkpoint->manifest, NULL);
    sherd_fp_leave(&callers);
    SHERD_TRY(status);
    struct sherd_extents extents = {0};
    status = sherd_find_all_extents(&checkpoint->manifest, true, &extents);
    free(extents.items);
    return status;
}
