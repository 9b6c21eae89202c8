#pragma once

#include <optional>
#include <string>
#include <vector>

#include <sys/types.h>

namespace attnjit {

/// Lines of text over a socket, which it owns.
class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  /// If the other end has gone, the next `receive` says so.
  void send(std::string line) const;
  /// Nothing once the other end has gone, or `seconds` have passed.
  std::optional<std::string> receive(double seconds);
  bool closed() const { return closed_; }

 private:
  int socket_;
  std::string pending_;
  bool closed_ = false;
};

/// A program started afresh, with a channel to it. It is killed with this object.
class ChildProcess {
 public:
  explicit ChildProcess(const std::vector<std::string>& command);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { end(); }

  Channel& channel() { return *channel_; }
  /// Kills it if it still runs, and returns its status as `waitpid` gives it.
  int end();

 private:
  std::optional<Channel> channel_;
  pid_t id_ = 0;
};

/// In the child: its end of the channel. The child will not outlive its parent, even if it hangs.
Channel channel_to_parent();

}  // namespace attnjit
