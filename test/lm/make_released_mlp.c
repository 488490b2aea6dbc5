/* Saves and exports an MLP in the current folder, and prints its losses and predictions as JSON. */
#include <stdio.h>
#include <stdlib.h>

#include "released_mlp.h"

static void require(int status)
{
    if (status == 0)
        return;
    fprintf(stderr, "%s\n", sherd_last_error());
    exit(EXIT_FAILURE);
}

static void print_array(const char *name, const double *values, int count, const char *end)
{
    printf("\"%s\": [", name);
    for (int i = 0; i < count; i++)
        printf("%.9g%s", values[i], i + 1 < count ? ", " : end);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    sherd_mlp *model = NULL;
    struct mlp_batch first = mlp_batch(0);
    double losses[MLP_STEPS], outputs[MLP_SAMPLES * MLP_OUTPUTS];
    require(create_mlp(MPI_COMM_SELF, &model));
    require(sherd_mlp_fit_scales(model, MLP_SAMPLES, SHERD_F64, first.inputs, first.targets));
    for (int step = 0; step < MLP_STEPS; step++) {
        if (step == MLP_SAVED_STEPS) {
            require(sherd_mlp_save(model, "mlp-checkpoint", NULL, 0));
            require(sherd_mlp_export(model, "mlp-export", SHERD_F32));
            require(sherd_mlp_predict(model, MLP_SAMPLES, SHERD_F64, first.inputs, outputs));
        }
        struct mlp_batch batch = mlp_batch(step);
        require(sherd_mlp_train(model, MLP_SAMPLES, SHERD_F64, batch.inputs, batch.targets, &losses[step]));
    }
    printf("{");
    print_array("losses", losses, MLP_STEPS, "],\n ");
    print_array("outputs", outputs, MLP_SAMPLES * MLP_OUTPUTS, "]}\n");
    require(sherd_mlp_free(model));
    return MPI_Finalize();
}
