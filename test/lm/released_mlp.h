/* The MLP and the data of the files in version-0.1, for the program that made them and the test that reads
 * them. */
#ifndef SHERD_TEST_LM_RELEASED_MLP_H
#define SHERD_TEST_LM_RELEASED_MLP_H

#include <math.h>

#include "sherd_models.h"

enum { MLP_INPUTS = 3, MLP_OUTPUTS = 2, MLP_SAMPLES = 10, MLP_SAVED_STEPS = 3, MLP_STEPS = 6 };

struct mlp_batch {
    double inputs[MLP_SAMPLES * MLP_INPUTS], targets[MLP_SAMPLES * MLP_OUTPUTS];
};

static inline struct mlp_batch mlp_batch(int step)
{
    struct mlp_batch batch;
    for (int i = 0; i < MLP_SAMPLES * MLP_INPUTS; i++)
        batch.inputs[i] = 5 + 3 * sin(i * i + step);
    for (int i = 0; i < MLP_SAMPLES * MLP_OUTPUTS; i++)
        batch.targets[i] = 100 * cos(batch.inputs[i / MLP_OUTPUTS * MLP_INPUTS + i % MLP_OUTPUTS]) - 40;
    return batch;
}

static inline int create_mlp(MPI_Comm comm, sherd_mlp **model)
{
    sherd_config *config;
    int status = sherd_config_create(&config);
    if (status == 0)
        status = sherd_config_read_string(
            config, "{\"optimizer\": {\"type\": \"AdamW\", \"params\": {\"lr\": 0.03}}, "
                    "\"zero_optimization\": {\"stage\": 3}, \"sherd\": {\"threads\": 1, \"mlp\": "
                    "{\"activation\": \"silu\", \"layer_norm\": true, \"residual\": true, \"seed\": 5}}}");
    if (status == 0)
        status = sherd_mlp_create(comm, config, 4, (int64_t[]){MLP_INPUTS, 11, 11, MLP_OUTPUTS}, model);
    sherd_config_free(config);
    return status;
}

#endif
