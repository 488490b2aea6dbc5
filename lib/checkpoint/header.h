/* Builds the header of a safetensors file. */
#ifndef SHERD_LIB_CHECKPOINT_HEADER_H
#define SHERD_LIB_CHECKPOINT_HEADER_H

#include <jansson.h>
#include <stdint.h>

/* Start from all zeros, and free it whatever happens. */
struct sherd_header {
    json_t *entries;
    int64_t data_bytes;
    char *bytes; /* once sealed: all that comes before the data */
    int64_t size;
};

/* Takes over `metadata`, an object of strings. NULL, from a constructor that failed, is an error. */
int sherd_header_begin(struct sherd_header *header, json_t *metadata);

/* Adds a tensor after those so far. `name` must be UTF-8. */
int sherd_header_add(struct sherd_header *header, const char *name, int type, int ndim, const int64_t *shape);

/* Pads the header so that the data start on a page. */
int sherd_header_seal(struct sherd_header *header);

void sherd_header_free(struct sherd_header *header);

/* NULL if memory runs out. */
json_t *sherd_shape_json(int ndim, const int64_t *shape);

#endif
