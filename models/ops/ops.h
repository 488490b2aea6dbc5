/* The table of operations, which cpu/ and cuda/ each fill. arguments.h says what each one computes. */
#ifndef SHERD_MODELS_OPS_OPS_H
#define SHERD_MODELS_OPS_OPS_H

#include "models/ops/arguments.h"
#include "sherd.h"

/* Where a network computes. Whoever opens it fills in all but the last two members first. */
struct sherd_processor {
    const struct sherd_ops *ops;
    sherd_engine *engine; /* NULL for weights that are no engine's */
    int working_type, activation_type;
    int threads, gpu;
    /* Without this, the CPU's products may round by the number of threads, and cuDNN's gradients by chance.
     */
    bool reproducible;
    bool borrows_stream; /* on a GPU, work goes where use_stream says; attention does not allow that */

    /* For the use of one operation at a time; aligned as an allocation is. */
    void *workspace;
    int64_t workspace_bytes;

    const struct sherd_model_kernels *kernels; /* the CPU's */
    struct sherd_cuda *cuda;
};

/* Upper bounds on what the operations will be given; 0 where an operation does not occur. */
struct sherd_workload {
    int64_t tile_elements;       /* of the weights in one product, or their gradient */
    int64_t tile_width;          /* of a product that has a bias, and of column sums */
    int64_t norm_width;          /* of a norm's rows */
    int64_t table_width, tokens; /* of an embedding, and its rows of ids */
    struct sherd_attention_shape attention;
    int64_t norm_planes;      /* samples times channels of a group norm */
    double convolution_bytes; /* as the table's function of that name gives them */
};

enum { SHERD_ARRAY_ALIGNMENT = 256 };

/* Each call that returns int gives 0, or a status with a message. */
struct sherd_ops {
    /* Pure functions, which need no GPU and no open processor. The second is enough for both passes, and for
       fewer samples or a smaller grid. */
    double (*workspace_bytes)(const struct sherd_processor *processor, const struct sherd_workload *workload);
    double (*convolution_bytes)(const struct sherd_processor *processor,
                                const struct sherd_convolution_shape *shape);

    /* On a GPU this makes a stream unless it borrows one, and names it to any engine. Close it even if this
       fails; that may come after sherd_free. */
    int (*open)(struct sherd_processor *processor);
    void (*close)(struct sherd_processor *processor);

    /* The calls below come between these two, which select the processor's GPU and then the caller's. */
    void (*enter)(const struct sherd_processor *processor);
    void (*leave)(const struct sherd_processor *processor);
    /* Later work goes into that stream, after all earlier work. At first it is NULL, the default stream. */
    int (*use_stream)(const struct sherd_processor *processor, void *stream);

    /* Aligned to SHERD_ARRAY_ALIGNMENT. Releasing waits for all work, and allows NULL. */
    int (*allocate)(const struct sherd_processor *processor, double bytes, void **memory);
    void (*release)(const struct sherd_processor *processor, void *memory);
    /* Whether that is memory of this GPU, or managed memory. Always false on the CPU. */
    bool (*holds)(const struct sherd_processor *processor, const void *memory);

    /* From any host memory, which must stay as it is until the next download. */
    int (*upload)(const struct sherd_processor *processor, void *to, const void *from, int64_t bytes);
    /* The only call of a pass that waits, even for 0 bytes. Meanwhile it lets any engine make progress. */
    int (*download)(const struct sherd_processor *processor, void *to, const void *from, int64_t bytes);

    /* On a GPU these only queue work. */
    int (*sum)(const struct sherd_processor *processor, const struct sherd_sum *sum);
    int (*product)(const struct sherd_processor *processor, const struct sherd_product *product);
    int (*column_sums)(const struct sherd_processor *processor, const struct sherd_column_sums *sums);
    int (*norm)(const struct sherd_processor *processor, const struct sherd_norm *norm);
    int (*norm_backward)(const struct sherd_processor *processor, const struct sherd_norm *norm);
    int (*activate)(const struct sherd_processor *processor, const struct sherd_nonlinearity *nonlinearity);
    int (*activate_backward)(const struct sherd_processor *processor,
                             const struct sherd_nonlinearity *nonlinearity);
    int (*rotate)(const struct sherd_processor *processor, const struct sherd_rotation *rotation);
    int (*attend)(const struct sherd_processor *processor, const struct sherd_attention *attention);
    int (*attend_backward)(const struct sherd_processor *processor, const struct sherd_attention *attention);
    int (*embed)(const struct sherd_processor *processor, const struct sherd_embedding *embedding);
    int (*embed_backward)(const struct sherd_processor *processor, const struct sherd_embedding *embedding);
    int (*fold_logits)(const struct sherd_processor *processor, const struct sherd_logits *logits);
    int (*logits_backward)(const struct sherd_processor *processor, const struct sherd_logits *logits);
    int (*combine)(const struct sherd_processor *processor, const struct sherd_combination *combination);
    int (*scale)(const struct sherd_processor *processor, const struct sherd_scaling *scaling);
    int (*convolve)(const struct sherd_processor *processor, const struct sherd_convolution *convolution);
    int (*convolve_backward)(const struct sherd_processor *processor,
                             const struct sherd_convolution *convolution);
    int (*resample)(const struct sherd_processor *processor, const struct sherd_resampling *resampling);
    int (*resample_backward)(const struct sherd_processor *processor,
                             const struct sherd_resampling *resampling);
    int (*group_norm)(const struct sherd_processor *processor, const struct sherd_group_norm *norm);
    int (*group_norm_backward)(const struct sherd_processor *processor, const struct sherd_group_norm *norm);
    int (*score)(const struct sherd_processor *processor, const struct sherd_score *score);
};

extern const struct sherd_ops sherd_cpu_ops;

/* NULL in a build without CUDA. */
const struct sherd_ops *sherd_cuda_ops(void);

#endif
