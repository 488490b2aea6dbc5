/* The graph of each family. Its output is the logits after each sample's last token, and its loss each
   token's cross-entropy. The first block is the embedding, and the last is what follows the layers. */
#ifndef SHERD_MODELS_LM_LAYERS_H
#define SHERD_MODELS_LM_LAYERS_H

#include "models/graph/graph.h"
#include "models/lm/spec.h"

/* The graph's input arrays. All but the last have an int32 for each token. */
enum {
    SHERD_LM_TOKENS,
    SHERD_LM_TRAINED_TOKENS, /* the tokens, with -1 for padding */
    SHERD_LM_POSITIONS,
    SHERD_LM_LABELS,
    SHERD_LM_ANGLES, /* the table of sherd_lm_fill_angles */
    SHERD_LM_ARRAYS
};

/* Destroy the graph even if this fails. */
int sherd_lm_build(struct sherd_graph *graph, const struct sherd_lm_spec *spec);

/* For rotary positions: `length` rows of spec->depth. */
void sherd_lm_fill_angles(const struct sherd_lm_spec *spec, int64_t length, float *table);

#endif
