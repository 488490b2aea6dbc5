/* Ready-made models on Sherd's engine, for callers that do not compute gradients themselves.
   Link with `pkg-config --libs sherd-models`.

   Status codes, messages and the mark (C) are those of sherd.h. A bad argument that one rank passes to a
   collective call is reported on every rank, and changes nothing. A model works on the engine's threads, so
   it is fastest if the caller gives BLAS one. */
#ifndef SHERD_MODELS_H
#define SHERD_MODELS_H

#include "sherd.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The MLP ---- */

/* A stack of fully connected layers, which the config's sherd.mlp keys describe further.

       sherd_mlp_create(comm, config, 4, (int64_t[]){3, 64, 64, 1}, &model);
       for each micro-step:   sherd_mlp_train(model, samples, SHERD_F64, inputs, targets, &loss);
       sherd_mlp_snapshot(model);
       on any rank:           sherd_mlp_predict_alone(model, samples, SHERD_F64, inputs, outputs);
       sherd_mlp_free(model);

   A batch is `samples` runs of features: inputs[samples][width] in C, inputs(width, samples) in Fortran. Its
   `type` is SHERD_F32 or SHERD_F64. Each rank brings its own type and number of samples, which may be 0.
   Values are scaled in fp64, and then rounded for the config's precision. Arrays may be on the GPU, as a
   network's may. */
typedef struct sherd_mlp sherd_mlp;

/* (C) Creates a model with an engine of its own. The first of the `count` widths is the input's and the last
   the output's. The weights start as PyTorch's would, and depend only on sherd.mlp.seed. The config is
   copied; NULL is an empty one. On failure *model is NULL on every rank. */
SHERD_API int sherd_mlp_create(MPI_Comm comm, const sherd_config *config, int count, const int64_t *widths,
                               sherd_mlp **model);

/* For other languages: sherd_mlp_create with a communicator as Fortran has it. */
SHERD_API int sherd_mlp_create_fint(MPI_Fint comm, const sherd_config *config, int count,
                                    const int64_t *widths, sherd_mlp **model);

/* Creates a model that only plans, as sherd_create_dry does. `rank` counts the ranks that would train. It is
   good for sherd_mlp_stat and sherd_mlp_engine. */
SHERD_API int sherd_mlp_create_dry(const sherd_config *config, int rank, int ranks, int nodes, int count,
                                   const int64_t *widths, sherd_mlp **model);

/* (C) Frees the model and its engine, as sherd_free does. NULL is allowed. */
SHERD_API int sherd_mlp_free(sherd_mlp *model);

/* (C) One micro-step: forward, backward and sherd_step, with every sample of every rank counting equally.
   *loss, unless NULL, receives their mean loss before the update, or 0 if there are none. For mse and mae
   that is also a mean over the scaled outputs. For cross_entropy a target holds each class's probability,
   such as one 1 among zeros. */
SHERD_API int sherd_mlp_train(sherd_mlp *model, int64_t samples, int type, const void *inputs,
                              const void *targets, double *loss);

/* (C) The same loss, without training. */
SHERD_API int sherd_mlp_evaluate(sherd_mlp *model, int64_t samples, int type, const void *inputs,
                                 const void *targets, double *loss);

/* (C) The outputs of the current weights, in the targets' units; with cross_entropy, the classes'
   probabilities. No node needs room for the whole model. */
SHERD_API int sherd_mlp_predict(sherd_mlp *model, int64_t samples, int type, const void *inputs,
                                void *outputs);

/* (C) Replaces the model's snapshot by the current weights and scales. It takes 4 bytes for each weight, or 8
   in fp64, once on each node, beyond sherd.host_memory. */
SHERD_API int sherd_mlp_snapshot(sherd_mlp *model);

/* As sherd_mlp_predict, but from the latest snapshot, on the calling thread and without MPI. Any
   number of threads may call it at once, though not during sherd_mlp_snapshot or sherd_mlp_free. */
SHERD_API int sherd_mlp_predict_alone(const sherd_mlp *model, int64_t samples, int type, const void *inputs,
                                      void *outputs);

/* ---- The MLP's scales and files ---- */

enum { SHERD_INPUTS = 1, SHERD_OUTPUTS = 2 };

/* (C) From now on the layers see (x - mean) / deviation of each feature on that `side`. At first the means
   are 0 and the deviations 1. They are saved and exported with the weights. Class probabilities cannot be
   scaled. */
SHERD_API int sherd_mlp_set_scales(sherd_mlp *model, int side, const double *mean, const double *deviation);

/* (C) Sets both sides' scales to the mean and standard deviation of all ranks' samples. A feature that never
   varies gets the deviation 1. It is refused if no input or no target varies, and once the model has been
   trained, loaded or imported. */
SHERD_API int sherd_mlp_fit_scales(sherd_mlp *model, int64_t samples, int type, const void *inputs,
                                   const void *targets);

/* Copies one side's scales. */
SHERD_API int sherd_mlp_scales(const sherd_mlp *model, int side, double *mean, double *deviation);

/* (C) As sherd_save and sherd_load, with the scales. A checkpoint of other layers or another loss is refused.
 */
SHERD_API int sherd_mlp_save(sherd_mlp *model, const char *dir, const char *tag, int flags);
SHERD_API int sherd_mlp_load(sherd_mlp *model, const char *dir, const char *tag, int flags);

/* (C) Writes the weights, as sherd_export_weights does, and a config.json with the layers and scales; or
   reads such a folder. The tensors are those of torch.nn.Linear and LayerNorm, named "layers.0.weight",
   "norms.0.bias" and so on. */
SHERD_API int sherd_mlp_export(sherd_mlp *model, const char *dir, int type);
SHERD_API int sherd_mlp_import(sherd_mlp *model, const char *dir);

/* A number about the model.
     layers, inputs, outputs   the count of linear layers, and the first and last width
     parameters                the count of weights
     trainers                  the ranks that train
     activation_bytes          on this rank, for the largest batch so far or the config's micro-batch
     snapshot_bytes            this rank's share of its node's snapshot; 0 before the first */
SHERD_API int sherd_mlp_stat(const sherd_mlp *model, const char *name, double *value);

/* The model's engine, for statistics, learning rates, user data and the like. It stays the model's, which
   sets the sample weights itself and refuses to train with one of the caller's. With
   sherd.mlp.trainers_per_node it spans only the ranks that train, rank 0 among them, and is NULL on the
   others. */
SHERD_API int sherd_mlp_engine(sherd_mlp *model, sherd_engine **engine);

/* (C) As sherd_agree, among all the model's ranks. A rank with a failure may also call it in place of the
   model's next collective call, which then returns that failure on the others. */
SHERD_API int sherd_mlp_agree(sherd_mlp *model, int status);

/* ---- Networks ---- */

/* A network of the caller's design, such as a U-Net, which docs/own-network.md explains how to describe or
   to export from PyTorch.

       sherd_create(comm, config, &engine);
       sherd_net_create(engine, "closure", &net);
       sherd_net_commit(net, 4, shape);
       for each micro-step:   sherd_net_train(net, 4, shape, SHERD_F64, inputs, targets, NULL, &loss);
       sherd_net_free(net);
       sherd_free(engine);

   A batch is `ndim`, `shape`, `type` and `inputs`. The shape is the inputs', as in PyTorch: samples,
   channels, and then any grid. The type, SHERD_F32 or SHERD_F64, is that of all arrays in the call. Each
   rank brings its own type, grid and number of samples, and they may change from call to call. Without
   samples, the grid is ignored and the arrays may be NULL. All values are in the caller's units.

   With sherd.device set to cuda, each array of a collective call may be in host memory or on the engine's
   GPU. There it is read or written in the order of the engine's stream, and the call does not wait for it.
   With pooling, and in the calls that work alone, arrays must be in host memory.

   Saving, loading, exporting and rates are the engine's calls. The description and the scales are its user
   data SHERD_MODEL_CONFIG, so they go into checkpoints and exports. The scales come back with the weights, in
   sherd_load and sherd_import_weights. If those were another network's, the next call reports it. */
typedef struct sherd_net sherd_net;

/* (C) Adds a network's units to an engine that is not committed, after any of the caller's. Groups and
   bounds may then be set. `source` is a folder with config.json and perhaps model.safetensors, or the path
   of a description alone, or its text if it starts with a brace. An engine can have one network, and stays
   the caller's. On failure *net is NULL on every rank. */
SHERD_API int sherd_net_create(sherd_engine *engine, const char *source, sherd_net **net);

/* (C) The same with an engine of its own, which sherd_net_free frees. Only such a network can pool its
   samples, as sherd.net.trainers_per_node asks. The config is copied; NULL is an empty one. */
SHERD_API int sherd_net_create_on(MPI_Comm comm, const sherd_config *config, const char *source,
                                  sherd_net **net);

/* For other languages: sherd_net_create_on with a communicator as Fortran has it. */
SHERD_API int sherd_net_create_on_fint(MPI_Fint comm, const sherd_config *config, const char *source,
                                       sherd_net **net);

/* (C) Commits the engine, with room inside its budgets for inputs of this rank's shape. A larger batch gets
   room later, if the budget allows. The weights are the folder's, or else start as PyTorch's would and depend
   only on sherd.net.seed. With an engine from sherd_create_dry it only plans. A shape that does not fit
   changes nothing; after any other failure, free both the network and the engine. */
SHERD_API int sherd_net_commit(sherd_net *net, int ndim, const int64_t *shape);

/* Frees the network, before or after the caller's engine. It is collective if the engine is its own; call
   sherd_finish_save first to learn how a background save ended. NULL is allowed, and an MLP's is left alone.
 */
SHERD_API void sherd_net_free(sherd_net *net);

/* A number about the network.
     layers, parameters        their counts
     inputs, outputs           the channels of each side
     dimensions                of the inputs' grid, from 0 to 3
     has_weights               1 if its folder holds them
     has_scales                1 if any mean is not 0, or any deviation not 1
     halo                      the cells that a block of the grid needs from its neighbours on each side, to
                               give the outputs of the whole grid; -1 if a layer sees the whole grid
     alignment                 the blocks' edges must lie at multiples of this, as the halo does
     trainers                  the ranks that train
     activation_bytes          on this rank, for the largest batch so far
     snapshot_bytes            this rank's share of its node's snapshot; 0 before the first */
SHERD_API int sherd_net_stat(const sherd_net *net, const char *name, double *value);

/* The shape of the outputs for such inputs. `output_shape` has room for 5 extents. */
SHERD_API int sherd_net_output_shape(const sherd_net *net, int ndim, const int64_t *shape, int *output_ndim,
                                     int64_t *output_shape);

/* As sherd_mlp_engine and sherd_mlp_agree. */
SHERD_API int sherd_net_engine(sherd_net *net, sherd_engine **engine);
SHERD_API int sherd_net_agree(sherd_net *net, int status);

/* An MLP as a committed network, with the same weights, scales and snapshot. It stays the model's. With
   cross_entropy its outputs are logits, where sherd_mlp_predict gives probabilities. */
SHERD_API int sherd_mlp_net(sherd_mlp *model, sherd_net **net);

/* ---- Training a network ---- */

/* (C) One micro-step: forward, backward and sherd_step. The loss is the one that sherd.net.loss names, of
   the scaled outputs and targets. *loss, unless NULL, receives sum(w * l) / sum(w) over the targets of all
   ranks before the update, or 0 if that has no terms. `weights` is shaped like the targets, and none is
   negative; NULL stands for ones. Where a weight is 0 its target is ignored, NaN included.

   For cross_entropy the outputs are logits, and the targets hold each channel's probability p. The loss is
   -sum(w * p * log softmax), divided by sum(w) / channels. */
SHERD_API int sherd_net_train(sherd_net *net, int ndim, const int64_t *shape, int type, const void *inputs,
                              const void *targets, const void *weights, double *loss);

/* (C) The same loss, without training. */
SHERD_API int sherd_net_evaluate(sherd_net *net, int ndim, const int64_t *shape, int type, const void *inputs,
                                 const void *targets, const void *weights, double *loss);

/* (C) The outputs of the current weights. */
SHERD_API int sherd_net_predict(sherd_net *net, int ndim, const int64_t *shape, int type, const void *inputs,
                                void *outputs);

/* (C) The adjoint of sherd_net_predict, for a loss of the caller's. Given the loss's gradient with respect
   to the outputs, it hands in that of the weights, and sets `d_inputs`, unless NULL, to that of the inputs.
   It runs forward again, so nothing need be kept between the two, and it applies any loss scale itself.

   All ranks call it equally often, and then sherd_net_step. Until the next boundary all gradients are summed,
   as sherd_sum_gradients says, so sherd_net_train and sample weights are refused. */
SHERD_API int sherd_net_backward(sherd_net *net, int ndim, const int64_t *shape, int type, const void *inputs,
                                 const void *d_outputs, void *d_inputs);

/* (C) sherd_step on the network's engine, which ranks that do not train call too. */
SHERD_API int sherd_net_step(sherd_net *net);

/* (C) Sets each channel's scales to the mean and standard deviation over all ranks' samples and cells,
   leaving out every NaN. Otherwise it is as sherd_mlp_fit_scales; weights from the network's folder count
   as trained only if they came with scales. Arrays on the GPU are copied to the host for this. */
SHERD_API int sherd_net_fit_scales(sherd_net *net, int ndim, const int64_t *shape, int type,
                                   const void *inputs, const void *targets);

/* (C) The same, with the `weights` of sherd_net_train. Each target counts by its weight, so a masked cell may
   hold any value. */
SHERD_API int sherd_net_fit_weighted_scales(sherd_net *net, int ndim, const int64_t *shape, int type,
                                            const void *inputs, const void *targets, const void *weights);

/* As sherd_mlp_set_scales, which is (C), and sherd_mlp_scales, for each channel. A rank that does not train
   learns the scales of a sherd_load in its next collective call. */
SHERD_API int sherd_net_set_scales(sherd_net *net, int side, const double *mean, const double *deviation);
SHERD_API int sherd_net_scales(const sherd_net *net, int side, double *mean, double *deviation);

/* ---- A network on one rank alone ---- */

/* (C) Replaces the network's snapshot by the current weights and scales. It takes 4 bytes for each weight,
   or 8 in fp64, once on each node, beyond sherd.host_memory. It lasts while the engine does. */
SHERD_API int sherd_net_snapshot(sherd_net *net);

/* These use the latest snapshot, on the calling thread and without MPI. Any number of threads may call them
   at once, though not during sherd_net_snapshot. A few samples of a small network without a grid are computed
   on the stack, and in the prediction of one not even BLAS allocates. */
SHERD_API int sherd_net_predict_alone(const sherd_net *net, int ndim, const int64_t *shape, int type,
                                      const void *inputs, void *outputs);
SHERD_API int sherd_net_adjoint_alone(const sherd_net *net, int ndim, const int64_t *shape, int type,
                                      const void *inputs, const void *d_outputs, void *d_inputs);

/* The same for each output's derivative with respect to each input, as jacobian[samples][outputs][inputs].
   The network must have no grid. */
SHERD_API int sherd_net_jacobian_alone(const sherd_net *net, int ndim, const int64_t *shape, int type,
                                       const void *inputs, void *jacobian);

/* ---- Language models ---- */

/* Computes what transformers' GPT-2, Llama, Qwen2 or Qwen3 does with dropout off; the calls are named after
   the first. Tensors have the names and shapes that transformers saves, such as "model.norm.weight". A GPT-2
   with a tied head has those of GPT2Model, such as "h.0.attn.c_attn.weight".

   On the CPU activations are fp32, so that in bf16 and fp16 weights are widened for each product and
   gradients are rounded. On a GPU activations have the weights' type. Sums are always fp32, and fp64 is
   refused. The engine stays the caller's, and every array in these calls is in host memory.

       sherd_create(comm, config, &engine);
       sherd_gpt2_create("gpt2", &model);
       sherd_gpt2_attach(model, engine, samples, length, 0);
       sherd_gpt2_init_weights(model, seed);
       for each micro-step:   sherd_gpt2_train(model, samples, tokens, losses);
       sherd_gpt2_free(model);
       sherd_free(engine); */
typedef struct sherd_gpt2 sherd_gpt2;

/* Describes a model, without MPI and without allocating its weights. `source` is "tiny" (a small model of
   bytes), "gpt2", "gpt2-medium", "gpt2-large" or "gpt2-xl"; anything else is the path of a Hugging Face
   folder, whose config.json is read. A setting that Sherd does not compute is refused by name, and so are
   weights in a form that it does not read, and one of those five names if such a folder has it too. On
   failure *model is NULL. Pass the status to sherd_agree, since a folder may be missing on one rank only. */
SHERD_API int sherd_gpt2_create(const char *source, sherd_gpt2 **model);

/* Frees the model but not its engine, before or after sherd_free. NULL is allowed. */
SHERD_API void sherd_gpt2_free(sherd_gpt2 *model);

/* A number about the model.
     layers, width, heads, vocabulary, context (the most tokens it can attend to)
     has_weights, has_tokenizer   1 if its folder holds them
     activation_bytes             on this rank; 0 before sherd_gpt2_attach */
SHERD_API int sherd_gpt2_stat(const sherd_gpt2 *model, const char *name, double *value);

/* Before sherd_gpt2_attach: gives SHERD_FROZEN to every tensor whose whole name matches `pattern`, in which
   *, ? and [...] mean what they do in a shell, and * matches dots too. If it matches none of a GPT-2, it is
   tried on the names with "transformer." before them. A pattern that still matches none is an error. */
SHERD_API int sherd_gpt2_freeze(sherd_gpt2 *model, const char *pattern);

/* Flags of sherd_gpt2_attach. */
enum {
    /* Keep only each block's input, and run the block again in the backward pass. No result changes. */
    SHERD_RECOMPUTE = 1,
    /* Exempt biases and the norms' gains from weight decay, which otherwise applies to every tensor. */
    SHERD_DECAY_MATRICES_ONLY = 2,
    /* The model will not be trained, so it gets no gradients, optimizer state or room for a backward pass. */
    SHERD_INFERENCE_ONLY = 4
};

/* (C) Adds the model's units to an engine that has no tensors yet, commits it, and allocates all that later
   calls need: room for `max_samples` samples on this rank, each of `length` predictions. The activations
   count against sherd.host_memory, or on a GPU against sherd.device_memory. There the model names a stream of
   its own to the engine, so free it after the engine's last call but sherd_free. With an engine from
   sherd_create_dry it only plans. If it fails, free both the model and the engine. */
SHERD_API int sherd_gpt2_attach(sherd_gpt2 *model, sherd_engine *engine, int64_t max_samples, int64_t length,
                                int flags);

/* (C) Sets the weights to those of the model's folder or, if it has none, to its family's random start. That
   depends on `seed` alone, not on the ranks. A folder whose only weights lie in subfolders is refused. */
SHERD_API int sherd_gpt2_init_weights(sherd_gpt2 *model, int64_t seed);

/* (C) One micro-step: forward, backward and sherd_step. Each rank brings its own number of samples, which may
   be 0, and every sample counts equally. A sample is length + 1 consecutive `tokens`; each but the first is
   predicted from those before it. `losses`, unless NULL, receives each sample's mean cross-entropy in nats.
   One sherd_sum of a whole batch's losses is as reproducible as the weights. */
SHERD_API int sherd_gpt2_train(sherd_gpt2 *model, int64_t samples, const int32_t *tokens, double *losses);

/* (C) The forward pass alone. It may come between the micro-steps of an accumulation. */
SHERD_API int sherd_gpt2_evaluate(sherd_gpt2 *model, int64_t samples, const int32_t *tokens, double *losses);

/* The label of a token that is not to be predicted, as in transformers. */
enum { SHERD_NO_LABEL = -100 };

/* (C) As sherd_gpt2_train and sherd_gpt2_evaluate, with `labels` shaped like the tokens; NULL stands for the
   tokens themselves. Label i of a sample is what to predict from the tokens before i, so the first is never
   used, and one that is SHERD_NO_LABEL does not count. The update follows the mean over the counted labels
   of all ranks and micro-steps. `sums`, unless NULL, receives the sum of each sample's cross-entropies. */
SHERD_API int sherd_gpt2_train_labelled(sherd_gpt2 *model, int64_t samples, const int32_t *tokens,
                                        const int32_t *labels, double *sums);
SHERD_API int sherd_gpt2_evaluate_labelled(sherd_gpt2 *model, int64_t samples, const int32_t *tokens,
                                           const int32_t *labels, double *sums);

/* (C) Continues the `prompt_length` tokens, at least one, at the start of `tokens` by `count` more, each
   drawn given the `length` before it at the cost of a forward pass. Temperature 1 draws from the model's own
   distribution, and 0 takes the likeliest token. Only `count` must be the same on all ranks. */
SHERD_API int sherd_gpt2_generate(sherd_gpt2 *model, int64_t prompt_length, int64_t count, double temperature,
                                  int64_t seed, int32_t *tokens);

/* (C) Writes a Hugging Face folder: config.json, the weights as sherd_export_weights writes them, and any
   tokenizer of the model's own folder. Checkpoints are the engine's: sherd_load takes the place of
   sherd_gpt2_init_weights, and they hold config.json as user data. */
SHERD_API int sherd_gpt2_export(sherd_gpt2 *model, const char *dir, int type);

#ifdef __cplusplus
}
#endif

#endif
