// TensorRT's C++ interface as a table of C functions. build.rs compiles this once for each ABI, under the name SHIM.
// It links to nothing of TensorRT's: src/backend/tensorrt/library.rs loads the library and passes its factories in.

#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <cstdint>
#include <memory>

namespace {

using namespace nvinfer1;
using Factory = void* (*)(void* logger, int32_t version);
using ParserFactory = void* (*)(void* network, void* logger, int version);
using Log = void (*)(int32_t severity, char const* message);
using Receive = void (*)(void* receiver, void const* bytes, size_t size);
using Cancelled = bool (*)(void const* flag);

struct Library {
    Factory builder, runtime;
    ParserFactory parser;
    int32_t version;
};

struct Port {
    char const* name;
    int32_t is_input, element, linear, rank;
    int64_t dims[Dims::MAX_DIMS];
};

struct Logger final : ILogger {
    Log forward = nullptr;
    void log(Severity severity, char const* message) noexcept override { forward(int32_t(severity), message); }
};

// TensorRT keeps the first logger that it is given for as long as the process lives.
Logger& logger = *new Logger;

struct Monitor final : IProgressMonitor {
    Cancelled cancelled;
    void const* flag;
    Monitor(Cancelled cancelled, void const* flag) : cancelled(cancelled), flag(flag) {}
    void phaseStart(char const*, char const*, int32_t) noexcept override {}
    bool stepComplete(char const*, int32_t) noexcept override { return !cancelled(flag); }
    void phaseFinish(char const*) noexcept override {}
};

// Members are destroyed last to first, which is the order that TensorRT asks for.
struct Engine {
    std::unique_ptr<IRuntime> runtime;
    std::unique_ptr<ICudaEngine> engine;
#ifdef TRT_MAJOR_RTX
    std::unique_ptr<IRuntimeCache> kernels;
    std::unique_ptr<IRuntimeConfig> config;
#endif
};

bool deliver(IHostMemory* memory, Receive receive, void* receiver) {
    std::unique_ptr<IHostMemory> const owned(memory);
    if (owned) receive(receiver, owned->data(), owned->size());
    return owned != nullptr;
}

void set_log(Log log) { logger.forward = log; }

bool build(Library const* library, void const* onnx, size_t size, [[maybe_unused]] bool for_current_gpu, Cancelled cancelled,
           void const* flag, Receive receive, void* receiver) {
    Monitor monitor(cancelled, flag);
    std::unique_ptr<IBuilder> const builder(static_cast<IBuilder*>(library->builder(&logger, library->version)));
    if (!builder) return false;
    auto const typed = NV_TENSORRT_MAJOR == 10 ? 1U << uint32_t(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED) : 0U;
    std::unique_ptr<INetworkDefinition> const network(builder->createNetworkV2(typed));
    std::unique_ptr<IBuilderConfig> const config(builder->createBuilderConfig());
    if (!network || !config) return false;
    std::unique_ptr<nvonnxparser::IParser> const parser(
        static_cast<nvonnxparser::IParser*>(library->parser(network.get(), &logger, NV_ONNX_PARSER_VERSION)));
    if (!parser || !parser->parse(onnx, size)) return false;
    // What is left in FP32 is meant to be FP32.
    config->clearFlag(BuilderFlag::kTF32);
    config->setProgressMonitor(&monitor);
#ifdef TRT_MAJOR_RTX
    if (for_current_gpu && !(config->setNbComputeCapabilities(1) && config->setComputeCapability(ComputeCapability::kCURRENT, 0)))
        return false;
#endif
    return deliver(builder->buildSerializedNetwork(*network, *config), receive, receiver);
}

Engine* open_engine(Library const* library, void const* plan, size_t size) {
    auto opened = std::make_unique<Engine>();
    void* runtime = library->runtime(&logger, library->version);
    // When CUDA fails to start, TensorRT 10 and 11 return null plus a small offset.
    if (reinterpret_cast<uintptr_t>(runtime) < 4096) return nullptr;
    opened->runtime.reset(static_cast<IRuntime*>(runtime));
    opened->engine.reset(opened->runtime->deserializeCudaEngine(plan, size));
    if (!opened->engine) return nullptr;
#ifdef TRT_MAJOR_RTX
    opened->config.reset(opened->engine->createRuntimeConfig());
    if (!opened->config) return nullptr;
    opened->config->setExecutionContextAllocationStrategy(ExecutionContextAllocationStrategy::kUSER_MANAGED);
    // Kernels that are swapped in later would not reach a recorded graph.
    opened->config->setDynamicShapesKernelSpecializationStrategy(DynamicShapesKernelSpecializationStrategy::kEAGER);
    opened->kernels.reset(opened->config->createRuntimeCache());
    if (!opened->kernels || !opened->config->setRuntimeCache(*opened->kernels)) return nullptr;
#endif
    return opened.release();
}

void close_engine(Engine* engine) { delete engine; }

// Only TensorRT-RTX compiles kernels when a context is made.
bool load_kernels([[maybe_unused]] Engine* engine, [[maybe_unused]] void const* bytes, [[maybe_unused]] size_t size) {
#ifdef TRT_MAJOR_RTX
    return engine->kernels->deserialize(bytes, size);
#else
    return false;
#endif
}

bool save_kernels([[maybe_unused]] Engine* engine, [[maybe_unused]] Receive receive, [[maybe_unused]] void* receiver) {
#ifdef TRT_MAJOR_RTX
    return deliver(engine->kernels->serialize(), receive, receiver);
#else
    return false;
#endif
}

int64_t scratch_bytes(Engine* engine) { return engine->engine->getDeviceMemorySizeV2(); }

int32_t side_streams(Engine* engine) { return engine->engine->getNbAuxStreams(); }

IExecutionContext* open_context(Engine* engine) {
#ifdef TRT_MAJOR_RTX
    return engine->engine->createExecutionContext(engine->config.get());
#else
    return engine->engine->createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED);
#endif
}

void close_context(IExecutionContext* context) { delete context; }

// A port's shape in a context; or, with `extreme` at 0, 1 or 2, an input's least, best or greatest shape.
bool describe_port(IExecutionContext* context, int32_t index, int32_t extreme, Port* port) {
    ICudaEngine const& engine = context->getEngine();
    if (index >= engine.getNbIOTensors()) return false;
    char const* const name = engine.getIOTensorName(index);
    Dims const dims = extreme < 0 ? context->getTensorShape(name) : engine.getProfileShape(name, 0, OptProfileSelector(extreme));
    *port = {name, engine.getTensorIOMode(name) == TensorIOMode::kINPUT, int32_t(engine.getTensorDataType(name)),
             engine.getTensorFormat(name) == TensorFormat::kLINEAR, dims.nbDims, {}};
    for (int32_t axis = 0; axis < dims.nbDims; axis++) port->dims[axis] = dims.d[axis];
    return true;
}

bool set_input_shape(IExecutionContext* context, char const* name, int64_t const* dims) {
    return context->setInputShape(name, Dims4(dims[0], dims[1], dims[2], dims[3]));
}

bool set_address(IExecutionContext* context, char const* name, void* address) { return context->setTensorAddress(name, address); }

bool enqueue(IExecutionContext* context, void* scratch, int64_t size, cudaStream_t stream, cudaStream_t* sides, int32_t side_count) {
    if (side_count > 0) context->setAuxStreams(sides, side_count);
    context->setDeviceMemoryV2(scratch, size);
    return context->enqueueV3(stream);
}

// Mirrors `Shim` in src/backend/tensorrt/library.rs.
struct Shim {
    int32_t major = NV_TENSORRT_MAJOR, minor = NV_TENSORRT_MINOR;
#define ENTRY(function) decltype(&::function) function = &::function
    ENTRY(set_log);
    ENTRY(build);
    ENTRY(open_engine);
    ENTRY(close_engine);
    ENTRY(load_kernels);
    ENTRY(save_kernels);
    ENTRY(scratch_bytes);
    ENTRY(side_streams);
    ENTRY(open_context);
    ENTRY(close_context);
    ENTRY(describe_port);
    ENTRY(set_input_shape);
    ENTRY(set_address);
    ENTRY(enqueue);
};

constexpr Shim shim;

} // namespace

extern "C" void const* SHIM() { return &shim; }
