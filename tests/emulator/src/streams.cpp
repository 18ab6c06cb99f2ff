// Streams, events and graphs. Work runs as late as CUDA's rules allow, so that a missing wait
// shows.
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "runtime.h"

using namespace emulator;

struct CUgraph_st {
  std::vector<Work> nodes;
};

struct CUgraphExec_st {
  std::shared_ptr<const std::vector<Work>> nodes;
};

struct CUstream_st {
  struct Capture {
    cudaStreamCaptureMode mode;
    std::thread::id thread;
    bool invalidated;
    std::vector<Work> nodes;
  };

  int device;
  bool legacy, blocking;
  bool destroyed = false;
  std::deque<Work> queue;
  std::size_t finished = 0;
  std::optional<Capture> capture;
};

// The work that a stream held at some moment.
struct CUevent_st {
  CUstream_st* stream = nullptr;
  std::size_t count = 0;

  void finish() const {
    while (stream && stream->finished < count) {
      const Work work = std::move(stream->queue.front());
      stream->queue.pop_front();
      ++stream->finished;
      work();
    }
  }
};

namespace emulator {
namespace {

using Stream = CUstream_st;

// Streams are never freed, so a stale handle is recognised. `active` leaves out those that are
// destroyed and empty.
auto& active = *new std::vector<Stream*>;
std::string fault;

Stream* create(int device, bool legacy, bool blocking) {
  std::erase_if(active, [](Stream* s) { return s->destroyed && s->queue.empty(); });
  return active.emplace_back(new Stream{device, legacy, blocking});
}

Stream& find(cudaStream_t handle, int device = current_device) {
  static auto& legacy = *new std::map<int, Stream*>;
  thread_local std::map<int, Stream*> per_thread;
  if (handle && handle != cudaStreamLegacy && handle != cudaStreamPerThread) return *handle;
  Stream*& stream = (handle == cudaStreamPerThread ? per_thread : legacy)[device];
  if (!stream) stream = create(device, handle != cudaStreamPerThread, true);
  return *stream;
}

Stream& use(cudaStream_t handle) {
  log("stream=" + std::to_string(std::uintptr_t(handle)));
  Stream& stream = find(handle);
  require(!stream.destroyed, cudaErrorInvalidResourceHandle, "the stream has been destroyed");
  return stream;
}

CUevent_st end_of(Stream& stream) { return {&stream, stream.finished + stream.queue.size()}; }

[[noreturn]] void invalidate(Stream& stream, cudaError_t code, const char* message) {
  stream.capture->invalidated = true;
  throw Error{code, message};
}

// The legacy stream and the blocking streams of a device wait for each other.
void order_with_legacy(Stream& stream) {
  for (Stream* other : active) {
    if (other->device != stream.device || other->legacy == stream.legacy) continue;
    if (!other->blocking || !stream.blocking) continue;
    if (other->capture) {
      invalidate(*other, cudaErrorStreamCaptureImplicit,
                 "the legacy stream would depend on a capturing blocking stream");
    }
    if (!other->queue.empty()) stream.queue.push_back([end = end_of(*other)] { end.finish(); });
  }
}

Stream& use_outside_capture(cudaStream_t handle) {
  Stream& stream = use(handle);
  if (stream.capture) {
    invalidate(stream, cudaErrorStreamCaptureUnsupported,
               "operation not permitted when stream is capturing");
  }
  order_with_legacy(stream);
  return stream;
}

void report_fault() {
  if (!fault.empty()) throw Error{cudaErrorLaunchFailure, std::exchange(fault, {})};
}

}  // namespace

void enqueue(cudaStream_t handle, Work work) {
  Stream& stream = use(handle);
  require(stream.device == current_device, cudaErrorInvalidResourceHandle,
          "the stream belongs to another device");
  if (stream.capture) {
    log("captured=1");
    require(!stream.capture->invalidated, cudaErrorStreamCaptureInvalidated,
            "operation failed due to a previous error during capture");
    return stream.capture->nodes.push_back(std::move(work));
  }
  order_with_legacy(stream);
  stream.queue.push_back(std::move(work));
}

void enqueue_quietly(cudaStream_t handle, int device, Work work) {
  Stream& stream = find(handle, device);
  if (stream.queue.empty()) return work();
  stream.queue.push_back(std::move(work));
}

void synchronize(cudaStream_t handle) {
  end_of(use_outside_capture(handle)).finish();
  report_fault();
}

void finish_all_streams() {
  for (Stream* stream : active) end_of(*stream).finish();
}

void report_later(std::string message) {
  if (fault.empty()) fault = std::move(message);
}

void require_no_capture() {
  for (Stream* stream : active) {
    const auto& capture = stream->capture;
    if (!capture || capture->mode == cudaStreamCaptureModeRelaxed) continue;
    if (capture->mode == cudaStreamCaptureModeGlobal ||
        capture->thread == std::this_thread::get_id()) {
      invalidate(*stream, cudaErrorStreamCaptureUnsupported,
                 "operation not permitted when stream is capturing");
    }
  }
}

}  // namespace emulator

extern "C" {

// For the CuPy stand-in, whose operations run on the host once their stream has caught up.
cudaError_t emulator_catch_up(cudaStream_t stream) {
  return entry(nullptr, [&] { synchronize(stream); });
}

cudaError_t cudaDeviceSynchronize() {
  return entry(__func__, [] {
    require_no_capture();
    finish_all_streams();
    report_fault();
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return entry(__func__,
               [&] { *stream = create(current_device, false, !(flags & cudaStreamNonBlocking)); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return entry(__func__, [&] {
    require(!use(stream).legacy, cudaErrorInvalidResourceHandle, "the legacy stream");
    stream->destroyed = true;
    stream->capture.reset();
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return entry(__func__, [&] {
    require_no_capture();
    synchronize(stream);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return entry(__func__, [&] {
    use_outside_capture(stream).queue.push_back([end = *event] { end.finish(); });
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return entry(__func__, [&] { *event = new CUevent_st; });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return entry(__func__, [&] { delete event; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return entry(__func__, [&] { *event = end_of(use_outside_capture(stream)); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return entry(__func__, [&] {
    require_no_capture();
    event->finish();
    report_fault();
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return entry(__func__, [&] {
    Stream& stream = use(handle);
    require(!stream.legacy, cudaErrorStreamCaptureUnsupported,
            "the legacy stream cannot be captured");
    require(!stream.capture, cudaErrorIllegalState, "the stream is capturing already");
    stream.capture = {mode, std::this_thread::get_id(), false, {}};
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return entry(__func__, [&] {
    const auto& capture = use(handle).capture;
    *status = cudaStreamCaptureStatus(capture ? 1 + capture->invalidated : 0);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return entry(__func__, [&] {
    Stream& stream = use(handle);
    *graph = nullptr;
    require(stream.capture.has_value(), cudaErrorIllegalState, "the stream is not capturing");
    require(stream.capture->mode == cudaStreamCaptureModeRelaxed ||
                stream.capture->thread == std::this_thread::get_id(),
            cudaErrorStreamCaptureWrongThread, "another thread began the capture");
    Stream::Capture capture = *std::exchange(stream.capture, {});
    require(!capture.invalidated, cudaErrorStreamCaptureInvalidated,
            "operation failed due to a previous error during capture");
    log("nodes=" + std::to_string(capture.nodes.size()));
    *graph = new CUgraph_st{std::move(capture.nodes)};
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph, unsigned long long) {
  return entry(__func__, [&] {
    require(graph, cudaErrorInvalidValue, "no graph");
    *runnable = new CUgraphExec_st{std::make_shared<const std::vector<Work>>(graph->nodes)};
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream) {
  return entry(__func__, [&] {
    use_outside_capture(stream).queue.push_back([nodes = runnable->nodes] {
      for (const Work& node : *nodes) node();
    });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return entry(__func__, [&] {
    require(graph, cudaErrorInvalidValue, "no graph");
    delete graph;
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable) {
  return entry(__func__, [&] {
    require(runnable, cudaErrorInvalidValue, "no graph");
    delete runnable;
  });
}

}  // extern "C"
