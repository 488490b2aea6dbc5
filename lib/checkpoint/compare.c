/* sherd_compare_tied_weights: whether two stored tensors can be one. */
#include <string.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "base/fp_env.h"
#include "kernels/kernels.h"
#include "lib/checkpoint/weight_files.h"

enum { PIECE_ELEMENTS = 1 << 14 };

struct pieces {
    double stored[PIECE_ELEMENTS], values[2][PIECE_ELEMENTS];
};

static int compare_values(const struct sherd_stored_tensor *const pair[2], struct pieces *pieces, int *differ)
{
    const struct sherd_kernels *kernels;
    SHERD_TRY(sherd_kernels_select(NULL, &kernels));
    int64_t total = (pair[0]->end - pair[0]->begin) / sherd_type_size(pair[0]->type);
    for (int64_t first = 0; first < total && !*differ; first += PIECE_ELEMENTS) {
        int64_t count = sherd_min(PIECE_ELEMENTS, total - first);
        for (int i = 0; i < 2; i++) {
            SHERD_TRY(sherd_safetensors_read(pair[i], first, count, pieces->stored));
            sherd_convert(kernels, pieces->values[i], SHERD_F64, pieces->stored, pair[i]->type, count);
        }
        for (int64_t i = 0; i < count; i++)
            *differ |= pieces->values[0][i] != pieces->values[1][i];
    }
    return 0;
}

static int compare(const struct sherd_stored_tensor *const pair[2], int *differ)
{
    if (!pair[0] || !pair[1])
        return 0;
    for (int i = 0; i < 2; i++)
        if (pair[i]->type == SHERD_ABSENT || sherd_type_is_integer(pair[i]->type))
            return SHERD_FAIL(SHERD_ERR_UNSUPPORTED,
                              "%s: tensor \"%s\" has dtype %s, which cannot be compared", pair[i]->file->path,
                              pair[i]->name, pair[i]->dtype);
    *differ = pair[0]->ndim != pair[1]->ndim || pair[0]->ndim > SHERD_MAX_DIMS ||
              memcmp(pair[0]->shape, pair[1]->shape, (size_t)pair[0]->ndim * sizeof(int64_t)) != 0;
    struct pieces *pieces = malloc(sizeof *pieces);
    fenv_t callers;
    sherd_fp_enter(&callers);
    int status = pieces ? compare_values(pair, pieces, differ) : SHERD_OUT_OF_MEMORY();
    sherd_fp_leave(&callers);
    free(pieces);
    return status;
}

int sherd_compare_tied_weights(const char *path, const char *prefix, const char *name, const char *alias,
                               int *differ)
{
    SHERD_TRY(sherd_check_pointer(path, "path"));
    SHERD_TRY(sherd_check_pointer(name, "name"));
    SHERD_TRY(sherd_check_pointer(alias, "alias"));
    SHERD_TRY(sherd_check_pointer(differ, "differ"));
    *differ = 0;
    struct sherd_weight_files set;
    int status = sherd_weight_files_open(&set, path, INT64_MAX);
    if (!status) {
        const struct sherd_stored_tensor *pair[] = {sherd_weight_files_match(&set, prefix, name),
                                                    sherd_weight_files_match(&set, prefix, alias)};
        status = compare(pair, differ);
    }
    sherd_weight_files_close(&set);
    return status;
}
