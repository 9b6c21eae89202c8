// Queues, command buffers and encoders. Work runs as late as it may: when the host waits for it.

#include <cstring>
#include <deque>
#include <functional>

#include "framework/resources.h"
#include "machine/machine.h"
#include "support/errors.h"
#include "support/stopwatch.h"

namespace attnjit::metal_emulator {
namespace {

class CommandBuffer;

class Queue final : public Object {
 public:
  std::mutex mutex;
  std::deque<Retained<CommandBuffer>> committed;

 private:
  const Methods& methods() const override;
  Object* command_buffer();
};

class CommandBuffer final : public Object {
 public:
  explicit CommandBuffer(Queue* queue) : queue_(queue) {}
  ~CommandBuffer() override { require(!is_encoding, "a command buffer is released with an encoder open"); }

  std::vector<std::function<void()>> commands;
  bool is_encoding = false;

 private:
  enum class Status : std::uint8_t { fresh = 0, committed = 2, completed = 4, failed = 5 };

  const Methods& methods() const override {
    static const Methods all = {{"computeCommandEncoder", method<&CommandBuffer::encoder>()},
                                {"blitCommandEncoder", method<&CommandBuffer::encoder>()},
                                {"commit", method<&CommandBuffer::commit>()},
                                {"waitUntilCompleted", method<&CommandBuffer::wait>()},
                                {"status", method<&CommandBuffer::status>()},
                                {"error", method<&CommandBuffer::error>()},
                                {"GPUStartTime", method<&CommandBuffer::start_time>()},
                                {"GPUEndTime", method<&CommandBuffer::end_time>()}};
    return all;
  }

  Object* encoder();
  unsigned long status() { return static_cast<unsigned long>(status_.load()); }
  Object* error() { return status_ == Status::failed ? autoreleased<Text>(error_) : nullptr; }
  double start_time() { return 0; }
  double end_time() { return seconds_; }

  void commit() {
    require(status_ == Status::fresh && !is_encoding, "a command buffer is committed twice, or with an encoder open");
    const std::scoped_lock lock(queue_->mutex);
    status_ = Status::committed;
    queue_->committed.emplace_back(this);
  }

  void wait() {
    require(status_ != Status::fresh, "the host waits for a command buffer that was never committed");
    const std::scoped_lock lock(queue_->mutex);
    for (; status_ == Status::committed; queue_->committed.pop_front()) queue_->committed.front()->execute();
  }

  void execute() {
    const Stopwatch watch;
    try {
      for (const auto& command : commands) command();
    } catch (const Fault& fault) {
      error_ = fault.what();
    }
    commands.clear();
    seconds_ = watch.seconds();
    status_ = error_.empty() ? Status::completed : Status::failed;
  }

  Retained<Queue> queue_;
  std::atomic<Status> status_ = Status::fresh;
  std::string error_;
  double seconds_ = 0;
};

/// Serves for both compute and blit commands.
class Encoder final : public Object {
 public:
  explicit Encoder(CommandBuffer* owner) : owner_(owner) {}
  ~Encoder() override { require(!is_open_, "an encoder is released without endEncoding"); }

 private:
  struct Size {
    std::size_t width, height, depth;
  };
  struct Range {
    std::size_t location, length;
  };

  const Methods& methods() const override {
    static const Methods all = {{"setComputePipelineState:", method<&Encoder::set_pipeline>()},
                                {"setBytes:length:atIndex:", method<&Encoder::set_bytes>()},
                                {"useResource:usage:", method<&Encoder::use>()},
                                {"waitForFence:", method<&Encoder::wait_for>()},
                                {"updateFence:", method<&Encoder::update>()},
                                {"dispatchThreadgroups:threadsPerThreadgroup:", method<&Encoder::dispatch>()},
                                {"fillBuffer:range:value:", method<&Encoder::fill>()},
                                {"endEncoding", method<&Encoder::end>()}};
    return all;
  }

  void set_pipeline(Kernel* kernel) { kernel_ = Retained(kernel); }

  void set_bytes(const void* bytes, std::size_t length, std::size_t index) {
    require(length > 0 && length <= 4096 && index == 0, "setBytes takes up to 4 KiB, and the emulator only buffer 0");
    next_.arguments.assign((length + 7) / 8, 0);
    std::memcpy(next_.arguments.data(), bytes, length);
  }

  void wait_for(Fence* fence) { awaited_ = fence; }
  void update(Fence* fence) { record_->updated = fence; }

  /// A buffer's usage replaces any before it.
  void use(Buffer* buffer, unsigned long usage) {
    const bool writes = (usage & 2) != 0;
    if (!buffer->is_tracked()) check_order(*buffer, writes);
    buffers_.emplace_back(buffer);
    std::erase_if(next_.residents, [&](const Resident& known) { return known.begin == buffer->address(); });
    next_.residents.push_back({buffer->address(), buffer->address() + buffer->length(), writes});
  }

  void check_order(Buffer& buffer, bool writes) {
    const std::shared_ptr<const EncoderRecord> writer = buffer.last_writer;
    if (writer && writer != record_ && !writer->has_run && (awaited_ == nullptr || writer->updated != awaited_))
      owner_->commands.emplace_back([] { throw Fault("two encoders race for an untracked buffer"); });
    if (writes) buffer.last_writer = record_;
  }

  void dispatch(Size grid, Size threads) {
    require(is_open_ && kernel_.get() != nullptr, "a dispatch needs an open encoder and a pipeline");
    require(grid.width > 0 && threads.width <= kernel_->most_threads(), "a dispatch is empty, or has too many threads");
    require(grid.height * grid.depth * threads.height * threads.depth == 1 && threads.width % 32 == 0,
            "the emulator has only one dimension, and whole SIMD-groups");
    require(grid.width * threads.width <= UINT32_MAX, "a grid has more threads than 32 bits count");
    next_.threadgroups = grid.width;
    next_.threads = threads.width;
    owner_->commands.emplace_back([kernel = kernel_, work = next_, alive = buffers_] {
      try {
        run(kernel->module->entry(kernel->name), work);
      } catch (const Fault& fault) {
        throw Fault(fmt::format("{}: {}", kernel->name, fault.what()));
      }
    });
  }

  void fill(Buffer* buffer, Range range, std::uint8_t value) {
    require(range.location + range.length <= buffer->length(), "a fill goes beyond its buffer");
    owner_->commands.emplace_back([target = Retained(buffer), range, value] {
      std::memset(static_cast<std::byte*>(target->contents()) + range.location, value, range.length);
    });
  }

  void end() {
    owner_->commands.emplace_back([record = record_] { record->has_run = true; });
    is_open_ = owner_->is_encoding = false;
  }

  Retained<CommandBuffer> owner_;
  Retained<Kernel> kernel_;
  std::vector<Retained<Buffer>> buffers_;
  std::shared_ptr<EncoderRecord> record_ = std::make_shared<EncoderRecord>();
  const Fence* awaited_ = nullptr;
  Dispatch next_;
  bool is_open_ = true;
};

const Methods& Queue::methods() const {
  static const Methods all = {{"commandBuffer", method<&Queue::command_buffer>()}};
  return all;
}

Object* Queue::command_buffer() { return autoreleased<CommandBuffer>(this); }

Object* CommandBuffer::encoder() {
  require(status_ == Status::fresh && !is_encoding, "a command buffer is committed, or has an encoder open already");
  is_encoding = true;
  return autoreleased<Encoder>(this);
}

}  // namespace

Object* make_queue() { return new Queue; }

}  // namespace attnjit::metal_emulator
