#include "cuda/runtime.h"

#include <memory>
#include <new>
#include <stdexcept>
#include <string>

#include "cuda/cards.h"

namespace fastnn::cuda {
namespace {

// Reaches Python as MemoryError.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(const std::string& message) : message_(message) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;
};

// A destructor cannot report. A failure that matters is sticky, so the next checked call meets it.
void forget(cudaError_t error) {
  if (error != cudaSuccess) cudaGetLastError();
}

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "reading the card's properties");
  return value;
}

cudaFuncAttributes attributes(const void* kernel) {
  cudaFuncAttributes found{};
  check(cudaFuncGetAttributes(&found, kernel), "loading a kernel");
  return found;
}

// Never launched: it shows which of the compiled architectures the driver picks.
__global__ void probe() {}

// `device` must be current.
Card read_card(int device) {
  return {10 * attribute(cudaDevAttrComputeCapabilityMajor, device) +
              attribute(cudaDevAttrComputeCapabilityMinor, device),
          attributes(reinterpret_cast<const void*>(probe)).ptxVersion,
          attribute(cudaDevAttrMultiProcessorCount, device),
          std::size_t(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device))};
}

// A block gets 48 KiB without asking. No kernel here declares more than 16 KiB statically.
constexpr std::size_t kFreeSharedBytes = 32 * 1024;
constexpr unsigned kPortableCluster = 8;

// Always lifts a limit to the card's own, so that threads cannot lower it for each other.
void lift_limits(const Card& card, const void* kernel, const Launch& shape) {
  if (shape.shared_bytes > kFreeSharedBytes) {
    const int most = int(card.shared_bytes - attributes(kernel).sharedSizeBytes);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
          "asking for shared memory");
  }
  if (shape.cluster > kPortableCluster) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
          "asking for a large cluster");
  }
}

}  // namespace

void check(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return;
  forget(error);
  std::string message = std::string("CUDA failed while ") + action + ": " +
                        cudaGetErrorString(error) + " (" + cudaGetErrorName(error) + ")";
  if (error == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  if (error == cudaErrorNoKernelImageForDevice) {
    message += ". Build fastnn again with this card's architecture in CMAKE_CUDA_ARCHITECTURES.";
  }
  throw std::runtime_error(message);
}

Versions versions() {
  Versions found{};
  check(cudaDriverGetVersion(&found.driver), "looking for the driver");
  found.runtime = CUDART_VERSION;
  return found;
}

int card_count() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorNoDevice) {
    forget(error);
    return 0;
  }
  check(error, "counting the cards");
  return count;
}

std::string describe_card(int device) {
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, device), "reading the card's properties");
  return std::string(card.name) + ", compute capability " + std::to_string(card.major) + "." +
         std::to_string(card.minor) + ", " +
         std::to_string((card.totalGlobalMem + (1 << 29)) >> 30) + " GiB";
}

CurrentDevice::CurrentDevice(int device) {
  check(cudaGetDevice(&previous_), "finding the current card");
  check(cudaSetDevice(device), "selecting the card");
  changed_ = previous_ != device;
}

CurrentDevice::~CurrentDevice() {
  if (changed_) forget(cudaSetDevice(previous_));
}

CallerStream::CallerStream(const Context& context)
    : CurrentDevice(context.device),
      Stream{static_cast<cudaStream_t>(context.stream), read_card(context.device)} {}

namespace detail {

LaunchConfig::LaunchConfig(const Stream& on, const void* kernel, const Launch& shape)
    : cudaLaunchConfig_t{}, attributes_{} {
  lift_limits(on.card, kernel, shape);
  gridDim = shape.grid;
  blockDim = shape.block;
  dynamicSmemBytes = shape.shared_bytes;
  stream = on.handle;
  attrs = attributes_;
  const auto add = [&](cudaLaunchAttributeID id) -> cudaLaunchAttributeValue& {
    attrs[numAttrs].id = id;
    return attrs[numAttrs++].val;
  };
  if (shape.cluster > 1)
    add(cudaLaunchAttributeClusterDimension).clusterDim = {shape.cluster, 1, 1};
  if (shape.cooperative) add(cudaLaunchAttributeCooperative).cooperative = 1;
  // In code for an older architecture await_earlier_kernels() is empty, whatever the card.
  if (shape.overlap && on.card.compiled_for >= 90) {
    add(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed =
        1;
  }
}

Index resident_blocks(const Stream& stream, const void* kernel, const Launch& shape) {
  if (attributes(kernel).sharedSizeBytes + shape.shared_bytes > stream.card.shared_bytes) return 0;
  if (shape.cluster > 1 && stream.card.compiled_for < 90) return 0;
  const LaunchConfig config(stream, kernel, shape);
  int count = 0;
  if (shape.cluster > 1) {
    check(cudaOccupancyMaxActiveClusters(&count, kernel, &config), "sizing a launch");
    return Index(count) * shape.cluster;
  }
  const int threads = int(shape.block.x * shape.block.y * shape.block.z);
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&count, kernel, threads, shape.shared_bytes),
        "sizing a launch");
  return Index(count) * stream.card.multiprocessors;
}

}  // namespace detail

void fill_zero(const Stream& stream, void* memory, std::size_t bytes) {
  if (bytes) check(cudaMemsetAsync(memory, 0, bytes, stream.handle), "clearing memory");
}

void download(const Stream& stream, void* host, const void* memory, std::size_t bytes) {
  check(cudaMemcpyAsync(host, memory, bytes, cudaMemcpyDeviceToHost, stream.handle),
        "running kernels");
  check(cudaStreamSynchronize(stream.handle), "running kernels");
}

Event::Event() {
  check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "creating an event");
}

Event::~Event() { forget(cudaEventDestroy(event_)); }

void Event::record(const Stream& stream) {
  check(cudaEventRecord(event_, stream.handle), "recording an event");
}

void Event::wait() const { check(cudaEventSynchronize(event_), "running kernels"); }

namespace {

// A stream that records from its creation until finish(), or until an exception unwinds it.
class Recording {
 public:
  Recording() {
    cudaStream_t created;
    check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "creating a stream");
    stream_.reset(created);
    check(cudaStreamBeginCapture(created, cudaStreamCaptureModeThreadLocal), "recording a graph");
  }
  ~Recording() {
    if (open_) forget(cudaStreamEndCapture(handle(), &graph_));
    if (graph_) forget(cudaGraphDestroy(graph_));
  }

  cudaStream_t handle() const { return stream_.get(); }

  cudaGraph_t finish() {
    open_ = false;
    check(cudaStreamEndCapture(handle(), &graph_), "recording a graph");
    return graph_;
  }

 private:
  struct Destroy {
    void operator()(cudaStream_t stream) const { forget(cudaStreamDestroy(stream)); }
  };
  std::unique_ptr<std::remove_pointer_t<cudaStream_t>, Destroy> stream_;
  cudaGraph_t graph_ = nullptr;
  bool open_ = true;
};

}  // namespace

Graph::Graph(const Card& card, const std::function<void(const Stream&)>& enqueue) {
  Recording recording;
  enqueue({recording.handle(), card});
  check(cudaGraphInstantiate(&graph_, recording.finish(), 0), "building a graph");
}

// Replays that are still running keep what they need.
Graph::~Graph() { forget(cudaGraphExecDestroy(graph_)); }

void Graph::replay(const Stream& stream) const {
  check(cudaGraphLaunch(graph_, stream.handle), "launching a graph");
}

}  // namespace fastnn::cuda
