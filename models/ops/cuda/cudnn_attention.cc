/* The only file that includes NVIDIA's cudnn-frontend. No exception leaves it. */
#include "models/ops/cuda/cudnn_attention.h"

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <cmath>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <unordered_map>

#include "models/ops/cuda/runtime.h"
#include "sherd_base.h"

namespace frontend = cudnn_frontend;
using frontend::DataType_t;
using frontend::graph::Graph;
using Tensor = std::shared_ptr<frontend::graph::Tensor_attributes>;

/* The frontend finds cuDNN's calls here. */
void *cudnn_frontend::cudnn_dlhandle;

struct sherd_cudnn {
    cudnnHandle_t handle;
};

struct sherd_cudnn_graph {
    Graph graph;
    bool backward;
};

enum Uid : int64_t { Q = 1, K, V, Y, LOG_SUMS, DY, DQ, DK, DV };

/* ---- Errors ---- */

static void require(frontend::error_t status)
{
    if (status.is_bad())
        throw std::runtime_error(status.get_message());
}

static void require(cudnnStatus_t status)
{
    if (status != CUDNN_STATUS_SUCCESS)
        throw std::runtime_error(frontend::detail::get_error_string(status));
}

/* What the call returns, or zero if it throws. */
template <class Call> static auto guarded(sherd_refusal *refusal, Call call) noexcept -> decltype(call())
{
    try {
        return call();
    } catch (const std::exception &error) {
        std::snprintf(refusal->reason, sizeof refusal->reason, "%s", error.what());
    } catch (...) {
        std::snprintf(refusal->reason, sizeof refusal->reason, "it failed without a message");
    }
    return {};
}

/* ---- Handles ---- */

static void close_handle(sherd_cudnn *cudnn)
{
    sherd_refusal ignored;
    if (cudnn->handle)
        guarded(&ignored, [=] { return frontend::detail::destroy_handle(cudnn->handle); });
    delete cudnn;
}

static sherd_cudnn *open_handle(cudaStream_t stream, sherd_refusal *refusal)
{
    return guarded(refusal, [=] {
        std::unique_ptr<sherd_cudnn, void (*)(sherd_cudnn *)> cudnn(new sherd_cudnn{}, close_handle);
        require(frontend::detail::create_handle(&cudnn->handle));
        require(frontend::detail::set_stream(cudnn->handle, stream));
        return cudnn.release();
    });
}

/* ---- Graphs ---- */

static void describe(Graph &graph, const sherd_cudnn_problem &problem)
{
    const sherd_attention_shape &shape = problem.shape;
    auto as_heads = [&](Tensor tensor, Uid uid, int64_t heads, int64_t stride) {
        tensor->set_uid(uid)
            .set_dim({shape.samples, heads, shape.length, shape.depth})
            .set_stride({shape.length * stride, shape.depth, stride, 1});
        return tensor;
    };
    auto as_log_sums = [&](Tensor tensor) {
        tensor->set_uid(LOG_SUMS)
            .set_data_type(DataType_t::FLOAT)
            .set_dim({shape.samples, shape.heads, shape.length, 1})
            .set_stride({shape.heads * shape.length, shape.length, 1, 1});
        return tensor;
    };
    auto input = [&] { return graph.tensor(frontend::graph::Tensor_attributes()); };

    graph.set_io_data_type(problem.type == SHERD_BF16 ? DataType_t::BFLOAT16 : DataType_t::HALF)
        .set_intermediate_data_type(DataType_t::FLOAT)
        .set_compute_data_type(DataType_t::FLOAT);
    float scale = 1 / std::sqrt(static_cast<float>(shape.depth));
    Tensor q = as_heads(input(), Q, shape.heads, problem.q_stride),
           k = as_heads(input(), K, shape.groups, problem.k_stride),
           v = as_heads(input(), V, shape.groups, problem.v_stride);
    if (!problem.backward) {
        frontend::graph::SDPA_attributes options;
        options.set_causal_mask(true).set_attn_scale(scale).set_generate_stats(true);
        auto [y, log_sums] = graph.sdpa(q, k, v, options);
        as_heads(y, Y, shape.heads, problem.y_stride)->set_output(true);
        as_log_sums(log_sums)->set_output(true);
        return;
    }
    frontend::graph::SDPA_backward_attributes options;
    options.set_causal_mask(true).set_attn_scale(scale).set_deterministic_algorithm(problem.deterministic);
    Tensor y = as_heads(input(), Y, shape.heads, problem.y_stride),
           dy = as_heads(input(), DY, shape.heads, problem.y_stride);
    auto [dq, dk, dv] = graph.sdpa_backward(q, k, v, y, dy, as_log_sums(input()), options);
    as_heads(dq, DQ, shape.heads, problem.q_stride)->set_output(true);
    as_heads(dk, DK, shape.groups, problem.k_stride)->set_output(true);
    as_heads(dv, DV, shape.groups, problem.v_stride)->set_output(true);
}

static sherd_cudnn_graph *build(sherd_cudnn *cudnn, const sherd_cudnn_problem *problem,
                                sherd_refusal *refusal)
{
    return guarded(refusal, [=] {
        auto built = std::make_unique<sherd_cudnn_graph>();
        built->backward = problem->backward;
        describe(built->graph, *problem);
        require(built->graph.build(cudnn->handle, {frontend::HeurMode_t::A}));
        int64_t bytes = 0;
        require(built->graph.get_workspace_size(bytes));
        if (bytes > problem->workspace_bytes)
            throw std::runtime_error("it wants " + std::to_string(bytes) + " bytes of workspace, and " +
                                     std::to_string(problem->workspace_bytes) + " are planned");
        return built.release();
    });
}

static void discard(sherd_cudnn_graph *graph)
{
    delete graph;
}

static bool run(sherd_cudnn *cudnn, const sherd_cudnn_graph *graph, const sherd_attention *attention,
                void *workspace, sherd_refusal *refusal)
{
    return guarded(refusal, [=] {
        const sherd_attention &of = *attention;
        std::unordered_map<int64_t, void *> arrays = {
            {Q, of.q.data}, {K, of.k.data}, {V, of.v.data}, {Y, of.y.data}, {LOG_SUMS, of.log_sums}};
        if (graph->backward)
            arrays.insert({{DY, of.dy.data}, {DQ, of.dq.data}, {DK, of.dk.data}, {DV, of.dv.data}});
        require(graph->graph.execute(cudnn->handle, arrays, workspace));
        return true;
    });
}

/* ---- The library ---- */

static int load()
{
    /* The frontend and cuDNN look for the other two by name alone, which finds what is already loaded. */
    (void)sherd_cuda_load("cudart", CUDART_VERSION / 1000);
    (void)sherd_cuda_load("nvrtc", CUDART_VERSION / 1000);
    frontend::cudnn_dlhandle = sherd_cuda_load("cudnn", CUDNN_MAJOR);
    if (!frontend::cudnn_dlhandle)
        throw std::runtime_error("libcudnn.so." + std::to_string(CUDNN_MAJOR) +
                                 " cannot be loaded; add its folder to LD_LIBRARY_PATH");
    return static_cast<int>(frontend::detail::get_backend_version());
}

const sherd_cudnn_calls *sherd_cudnn_load(sherd_refusal *refusal)
{
    return guarded(refusal, [] {
        static const sherd_cudnn_calls calls = {load(), open_handle, close_handle, build, discard, run};
        return &calls;
    });
}
