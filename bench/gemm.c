/* Times the matrix products of a GPT-2 step and nothing else: for each weight matrix, one plain call each for
   the output, the input's gradient and the weight's. Attention is left out. bench/compare.py runs one copy
   per rank, and reads a line for each step. */
#include "config.h"

#include CBLAS_HEADER
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { LAYERS = 1, WIDTH, VOCABULARY, TOKENS, STEPS, ARGUMENTS };
enum { HUGE_PAGE_SIZE = 2 << 20 };

struct arrays {
    float *weights, *gradient, *x, *y, *result;
};

static float *allocate(size_t count)
{
    size_t bytes = (count * sizeof(float) / HUGE_PAGE_SIZE + 1) * HUGE_PAGE_SIZE;
    float *array = aligned_alloc(HUGE_PAGE_SIZE, bytes);
    if (!array) {
        perror("gemm");
        exit(EXIT_FAILURE);
    }
    madvise(array, bytes, MADV_HUGEPAGE);
    for (size_t i = 0; i < count; i++)
        array[i] = (float)(i % 17) / 16 - 0.5F;
    return array;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Moves on to the next matrix, so that weights come from memory as they do in training. */
static void multiply(struct arrays *arrays, int tokens, int inputs, int outputs)
{
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, tokens, outputs, inputs, 1, arrays->x, inputs,
                arrays->weights, outputs, 0, arrays->result, outputs);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, tokens, inputs, outputs, 1, arrays->y, outputs,
                arrays->weights, outputs, 0, arrays->result, inputs);
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, inputs, outputs, tokens, 1, arrays->x, inputs,
                arrays->y, outputs, 0, arrays->gradient, outputs);
    arrays->weights += (size_t)inputs * (size_t)outputs;
}

static void run_step(struct arrays arrays, const int *size)
{
    int tokens = size[TOKENS], width = size[WIDTH];
    for (int layer = 0; layer < size[LAYERS]; layer++) {
        multiply(&arrays, tokens, width, 3 * width);
        multiply(&arrays, tokens, width, width);
        multiply(&arrays, tokens, width, 4 * width);
        multiply(&arrays, tokens, 4 * width, width);
    }
    multiply(&arrays, tokens, size[VOCABULARY], width);
}

int main(int argc, char **argv)
{
    int size[ARGUMENTS];
    for (int i = LAYERS; i < ARGUMENTS; i++) {
        long value = argc == ARGUMENTS ? strtol(argv[i], NULL, 10) : 0;
        if (value < 1 || value > 1 << 20) {
            fputs("Usage: gemm LAYERS WIDTH VOCABULARY TOKENS STEPS\n", stderr);
            return EXIT_FAILURE;
        }
        size[i] = (int)value;
    }
    size_t width = (size_t)size[WIDTH], vocabulary = (size_t)size[VOCABULARY];
    size_t longest = vocabulary > 4 * width ? vocabulary : 4 * width;
    size_t activations = (size_t)size[TOKENS] * longest;
    struct arrays arrays = {.weights = allocate((12 * width * (size_t)size[LAYERS] + vocabulary) * width),
                            .gradient = allocate(longest * width),
                            .x = allocate(activations),
                            .y = allocate(activations),
                            .result = allocate(activations)};

    run_step(arrays, size);
    for (int step = 0; step < size[STEPS]; step++) {
        double began = now();
        run_step(arrays, size);
        printf("%.6f seconds\n", now() - began);
        fflush(stdout);
    }
    free(arrays.weights);
    free(arrays.gradient);
    free(arrays.x);
    free(arrays.y);
    free(arrays.result);
    return EXIT_SUCCESS;
}
