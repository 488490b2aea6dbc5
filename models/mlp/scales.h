/* Between the caller's units and those of the layers. */
#ifndef SHERD_MODELS_MLP_SCALES_H
#define SHERD_MODELS_MLP_SCALES_H

#include "models/mlp/mlp.h"

int sherd_mlp_check_batch(const sherd_mlp *model, int64_t samples, int type, const void *inputs,
                          const void *others);

/* Both take rows from `first` on in the caller's array. */
void sherd_mlp_scale(struct sherd_mlp_side_scales scales, int type, const void *values, int64_t first,
                     int64_t rows, float *scaled);
void sherd_mlp_unscale(const struct sherd_mlp_spec *spec, double *scales, float *outputs, int64_t first,
                       int64_t rows, int type, void *values);

/* (C) Makes these the model's, unless any rank fails. */
int sherd_mlp_adopt_scales(sherd_mlp *model, double *scales);

/* A copy of the model's, for the caller to free; or NULL. */
double *sherd_mlp_copy_scales(const sherd_mlp *model);

#endif
